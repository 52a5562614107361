"""The space of experiments: candidates drawn from ranges and choices, and the distances between runs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import qmc
from torch import Tensor

from kernwright.data.columns.kinds import CategoryColumn, Column, NumberColumn
from kernwright.data.columns.schema import Schema
from kernwright.data.names import match_names, quote
from kernwright.data.rows.data import row_hashes
from kernwright.errors import InputError
from kernwright.model import Model

_NEAR = 0.1  # Of a range. Added to each distance, since two runs may have to share a value.
_SHARPNESS = 8  # The higher, the more the nearest run alone counts.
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
    runs = best.sample(nearby, replace=True, random_state=seed)
    steps = 10 ** random.uniform(-2.5, -0.5, nearby)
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


@dataclass(frozen=True)
class Space:
    """Runs as points, with numbers scaled to about [0, 1] and categories as codes.

    Unlike a model, it tells new levels apart, and values of a constant column.
    """

    points: Tensor  # (n, d) the pending runs, then the candidates
    finished: Tensor  # (m, d)
    levels: Tensor  # (d,) bool: which features are categories
    pending: int  # How many of the points are pending runs.
    free: Tensor  # (n,) bool: the candidates that equal no earlier point, and may be chosen

    @classmethod
    def of(cls, schema: Schema, tables: list[Any], finished: Any = None, repeats: bool = True) -> "Space":
        """The rows of the `tables`, read by `schema`. Without `repeats`, no `finished` run is free."""
        for table in tables:
            schema = schema.with_levels(table)
        points = torch.from_numpy(np.vstack([schema.encode(table) for table in tables]))
        done = points[:0] if finished is None else torch.from_numpy(schema.encode(finished))
        levels = torch.tensor([bool(it.levels or it.payload) for it in schema.features], dtype=torch.bool)
        low, high = (torch.from_numpy(end.reduce(points.numpy())).nan_to_num() for end in (np.fmin, np.fmax))
        low, span = low * ~levels, torch.where(levels | (high == low), 1.0, high - low)
        # Rounding lets 0.1 + 0.2 be the run at 0.3. A gap lies a range away from every value.
        points, done = (it.sub_(low).div_(span).round_(decimals=9).nan_to_num_(-1.0) for it in (points, done))
        pending = sum(map(len, tables[:-1]))
        hashes = pd.Series(row_hashes(points))
        free = ~hashes.duplicated() & (hashes.index >= pending) & (repeats | ~hashes.isin(row_hashes(done)))
        return cls(points, done, levels, pending, torch.tensor(free.to_numpy()))

    @classmethod
    def around(cls, model: Model, tables: list[Any], repeats: bool) -> "Space":
        """With the model's training rows as the finished runs."""
        schema, names = model.schema, [model.schema.frame(table).names for table in tables]
        fixed = [it for it in schema.fitted if it.only is not None]
        fixed = [it for it in fixed if all(match_names([it.name], own) for own in names) or not schema.named]
        finished = model.decode(model.kept.data.x).assign(**{it.name: it.only for it in fixed})
        widened = schema.replacing(map(_varying, fixed))
        return cls.of(widened, tables, finished.reindex(columns=schema.columns), repeats)

    def unexplored(self, a: Tensor, b: Tensor) -> Tensor:
        """A prior covariance for what no finished run has tried, between points that broadcast: (..., d).

        Each new level has an effect of its own, and a number's is a Brownian motion past the tried range.
        """
        total = a.new_zeros(torch.broadcast_shapes(a.shape, b.shape)[:-1])
        for j, (tried, is_level) in enumerate(zip(self.finished.T, self.levels, strict=True)):
            s, t = a[..., j], b[..., j]
            if is_level:
                total += (s == t) & ~torch.isin(s, tried)
            else:
                total += (s.minimum(t) - tried.max()).clamp(0, 1) + (tried.min() - s.maximum(t)).clamp(0, 1)
        return total / len(self.levels)

    def spread_out(self, count: int, generator: torch.Generator) -> Tensor:
        """A maximum projection design (Joseph and others, 2015), grown one free point at a time.

        Each is far from the runs so far in every column, so that no value is tried twice for nothing.
        """
        tie_breaks = torch.rand(len(self.free), generator=generator, dtype=torch.float64) - 1e3
        crowding = tie_breaks.where(self.free, torch.inf)
        runs, chosen = [*self.finished, *self.points[: self.pending]], list[int]()
        while len(chosen) < count:
            for run in runs:
                apart = torch.where(self.levels, self.points != run, self.points - run).abs_()
                crowding = crowding.logaddexp(apart.add_(_NEAR).log_().mean(1) * -_SHARPNESS)
            chosen.append(int(crowding.argmin()))
            runs, crowding[chosen[-1]] = [self.points[chosen[-1]]], torch.inf
        return torch.tensor(chosen)


def _varying(column: Column) -> Column:
    if column.style is not None:
        return NumberColumn(name=column.name, kind=column.style.kind, style=column.style)
    assert column.only is not None
    return CategoryColumn(name=column.name, kind="category", labels=(column.only,))
