"""Checking the options that name columns: `categorical`, `ignore`, `special_values` and the like."""

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from kernwright.data.names import find_column, quote
from kernwright.errors import InputError

Selection = str | int | Iterable[str | int] | None


def _items(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _name(names: Sequence[str], item: Any, purpose: str) -> str:
    """A whole number is a column's name if one has it, and else a position."""
    if isinstance(item, bool | np.bool_):
        raise InputError(f"{purpose} takes column names or positions, not a mask of booleans.")
    if isinstance(item, int | np.integer) and str(item) not in names:
        if not -len(names) <= item < len(names):
            raise InputError(f"{purpose} names position {item}, but there are {len(names)} columns.")
        return names[int(item)]
    return names[find_column(str(item), names, purpose)]


def select(names: Sequence[str], selection: Selection, purpose: str) -> set[str]:
    """The names that an option picks."""
    return set() if selection is None else {_name(names, item, purpose) for item in _items(selection)}


def select_one(names: Sequence[str], selection: Selection, purpose: str) -> str | None:
    """The one name that an option picks, if it is given."""
    picked = select(names, selection, purpose)
    if len(picked) > 1:
        raise InputError(f"{purpose} takes one column, not {len(picked)}.")
    return next(iter(picked), None)


def by_column(names: Sequence[str], option: Any, purpose: str, example: str) -> dict[str, Any]:
    """An option that maps columns to values, keyed by the columns' own names."""
    if option is None:
        return {}
    if not isinstance(option, Mapping):
        raise InputError(f"{purpose} must be a dict such as {example}, not {quote(option)}.")
    found = {_name(names, key, purpose): value for key, value in option.items()}
    if len(found) < len(option):
        raise InputError(f"{purpose} names the same column twice.")
    return found


def special_codes(names: Sequence[str], special_values: Any) -> dict[str, tuple[float, ...]]:
    """Each column's special codes, in rising order."""
    found = {}
    for name, given in by_column(names, special_values, "special_values", "{'age': [-7, -8]}").items():
        codes = _items(given)
        for code in codes:
            if not isinstance(code, Real) or not math.isfinite(code):
                raise InputError(
                    f"special_values takes finite numbers, but column {quote(name)} has {quote(code)}."
                )
        if codes:
            found[name] = tuple(sorted({float(code) for code in codes}))
    return found
