"""The registry of classes that a model file may name. Loading builds these and nothing else."""

from collections.abc import Callable, Iterator
from dataclasses import Field, fields
from typing import Any, TypeVar

C = TypeVar("C", bound=type)

RECORDS: dict[str, type] = {}


def record(name: str) -> Callable[[C], C]:
    """Let a dataclass be saved under `name`.

    The name and the dataclass's field names are part of the file format. A field added later needs a
    default, so that older files still open.
    """

    def enter(cls: C) -> C:
        RECORDS[name] = cls
        return cls

    return enter


def stored_fields(instance: Any) -> Iterator[tuple[Field[Any], Any]]:
    """A record's fields and their values as a file holds them. One marked "inline" gives its own fields."""
    for field in fields(instance):
        value = getattr(instance, field.name)
        yield from stored_fields(value) if field.metadata.get("inline") else [(field, value)]
