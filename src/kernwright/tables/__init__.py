"""From a frame to typed columns to arrays, and the fitted schema that repeats the trip."""

from importlib import import_module
from typing import Any

from kernwright.tables.columns import Feature
from kernwright.tables.giveaways import giveaway_columns
from kernwright.tables.labels import labels_from_json, labels_to_json
from kernwright.tables.limits import MAX_CLASSES
from kernwright.tables.schema import Schema
from kernwright.tables.targets import absurd_targets, infer_task

__all__ = [
    "MAX_CLASSES",
    "Feature",
    "Schema",
    "absurd_targets",
    "atomic_write",
    "giveaway_columns",
    "infer_task",
    "labels_from_json",
    "labels_to_json",
    "read_table",
]


def __getattr__(name: str) -> Any:
    if name in ("atomic_write", "read_table"):  # They live in `kernwright.io`, which imports this package.
        return getattr(import_module("kernwright.io"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
