"""The registry of classes that a model file may name. Loading builds these and nothing else."""

from collections.abc import Callable
from typing import TypeVar

C = TypeVar("C", bound=type)

RECORDS: dict[str, type] = {}


def record(name: str) -> Callable[[C], C]:
    """Let a dataclass be saved under `name`.

    The name and the dataclass's field names are part of the file format. A field added later needs a
    default, and one that is renamed needs an entry in `model/file/migrations.py`.
    """

    def enter(cls: C) -> C:
        RECORDS[name] = cls
        return cls

    return enter
