"""Candidates made from a range or some choices for each column."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import qmc

from kernwright.data.names import quote
from kernwright.errors import InputError

_SPREAD, _NEARBY = 4_096, 4_096  # Points over the whole space, and about the best runs.
_LARGEST_GRID = 100_000
_OVERHANG = 0.04  # Of a range. Points that fall in it move to the range's end, where an optimum often lies.


def drawn(space: Mapping[Any, Any], best: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Every combination of a few choices; or else a Sobol sample, and points near the `best` runs."""
    options = {name: _options(name, given) for name, given in space.items()}
    if not options:
        raise InputError("candidates is empty. Give a table, or a range or choices for each column.")
    sizes = [math.inf if isinstance(each, tuple) else len(each) for each in options.values()]
    if math.prod(sizes) <= _LARGEST_GRID:
        return pd.MultiIndex.from_product(options.values(), names=list(options)).to_frame(index=False)
    random, nearby = np.random.default_rng(seed), _NEARBY * bool(len(best))
    cube = qmc.Sobol(len(options), seed=random).random(_SPREAD + nearby).T
    runs, steps = (
        best.sample(nearby, replace=True, random_state=seed),
        10 ** random.uniform(-2.5, -0.5, nearby),
    )
    columns = {}
    for (name, each), unit in zip(options.items(), cube, strict=True):
        known = runs.get(str(name), pd.Series(np.nan, runs.index)).to_numpy()
        if isinstance(each, tuple):
            values = np.interp(unit, [_OVERHANG, 1 - _OVERHANG], each)
            moved = pd.to_numeric(known, "coerce") + steps * (each[1] - each[0]) * random.normal(size=nearby)
            values[_SPREAD:] = np.where(np.isnan(moved), values[_SPREAD:], moved.clip(*each))
        else:
            codes, own = (unit * len(each)).astype(int), each.get_indexer(known)
            codes[_SPREAD:] = np.where((own < 0) | (random.random(nearby) < steps), codes[_SPREAD:], own)
            values = each[codes]
        columns[name] = values
    return pd.DataFrame(columns)


def _options(name: Any, given: Any) -> tuple[float, float] | pd.Index:
    """A tuple of two numbers is a range. Any other collection lists choices, and one value is fixed."""
    if isinstance(given, tuple) and len(given) == 2 and all(isinstance(end, Real) for end in given):
        if not -math.inf < given[0] <= given[1] < math.inf:
            raise InputError(f"The range of {quote(name)} must be finite and rise, but it is {given}.")
        return float(given[0]), float(given[1])
    if not len(choices := pd.Index(list(given) if pd.api.types.is_list_like(given) else [given]).unique()):
        raise InputError(f"The column {quote(name)} has no choices.")
    return choices
