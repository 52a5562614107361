"""How ordinary a row is, as its rank among rows that were held out."""

from dataclasses import dataclass, replace

import pandas as pd
import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.linalg.neighbours import nearest
from kernwright.linalg.tiles import spans
from kernwright.model import Model
from kernwright.model.neighbours import closeness
from kernwright.model.outline import schema_rows
from kernwright.model.time_features import TimeFeatures
from kernwright.runtime.cache import remembered
from kernwright.runtime.records import record
from kernwright.uncertainty.territory import Limits, Territory

UNFAMILIAR = 0.01  # The familiarity up to which `abstain` flags a row by default.
_NEIGHBOURS = 3
_PARTS = 10
_RANKED = 4_000  # Held-out rows to rank among.
_REFERENCE_CELLS = 2_000_000
_BLAMED = 3
_NO_FAULTS = pd.DataFrame({"row": [0], "column": [""], "reason": [""]})[:0]


@record("gauge")
@dataclass(frozen=True, eq=False)
class Gauge:
    """A row's surprise is minus the log rank of its remoteness, plus that of its worst single value."""

    clocks: TimeFeatures
    territory: Territory
    limits: Limits
    reference: Tensor | None  # (m, e) training rows in the territory; None for a model without rows
    remoteness: Tensor  # (q,) of held-out rows, sorted
    surprise: Tensor  # (q,) of held-out rows, sorted

    def ranking(self, remoteness: Tensor, breach: Tensor) -> "Gauge":
        """This gauge, ranking among rows of the given `remoteness` and worst single values."""
        ordered = remoteness.sort().values
        return replace(
            self, remoteness=ordered, surprise=(breach - _rank(ordered, remoteness).log()).sort().values
        )


def _stopped(model: Model, data: Data) -> tuple[TimeFeatures, Data]:
    """The clocks of `data`, and its rows with them stopped and without the level means."""
    data = replace(data, x=schema_rows(model, data), features=model.schema.features)
    clocks = TimeFeatures.fit(data)
    return clocks, replace(data, x=clocks(data.x)) if len(clocks.features) else data


def _reference_rows(data: Data) -> Data:
    """As many rows as keep the search for neighbours quick."""
    return data.sample(min(20_000, max(2_000, _REFERENCE_CELLS // data.x.shape[1])))


def row_free_gauge(model: Model, seen: Data, held: Tensor) -> Gauge:
    """The gauge of a model without rows, which ranks among the encoded rows `held`."""
    clocks, seen = _stopped(model, seen)
    gauge = _unranked(clocks, seen, _reference_rows(seen), keep_rows=False)
    return gauge.ranking(*_measure(gauge, model, held))


def familiarity(model: Model, x: Tensor) -> Tensor:
    """The share of held-out rows that are at least as surprising as each encoded row, (n,)."""
    gauge = _gauge(model)
    remoteness, breach = _measure(gauge, model, x)
    return _rank(gauge.surprise, breach - _rank(gauge.remoteness, remoteness).log())


def faults(model: Model, x: Tensor, rows: Tensor) -> pd.DataFrame:
    """For the chosen `rows` of x, the columns that make them unfamiliar, worst first, and why."""
    if not len(rows):
        return _NO_FAULTS.copy()
    gauge, features = _gauge(model), model.schema.features
    lines = []
    for part in spans(len(rows), 256):
        values = gauge.clocks(x[rows[part], : len(features)])
        z = gauge.territory(values)
        if gauge.reference is not None:
            z = z - gauge.reference[nearest(z, gauge.reference, _NEIGHBOURS)[1]].mean(1)
        odd = torch.zeros_like(values).index_add_(1, gauge.territory.feature, gauge.territory.blame(z))
        for row, value, breach, oddness in zip(
            rows[part].tolist(), values, gauge.limits.surprise(values), odd, strict=True
        ):
            reasons: dict[str, str] = {}
            for j in _leading(breach, 1.0):
                new = (
                    "a category never seen in training"
                    if features[j].levels
                    else "outside the training range"
                )
                reasons.setdefault(features[j].column, "never empty in training" if value[j].isnan() else new)
            for j in [] if reasons else _leading(oddness, float(oddness.max()) / 2)[:_BLAMED]:
                reasons[features[j].column] = "unusual beside the row's other values"
            lines += [(row, *reason) for reason in reasons.items()]
    return pd.DataFrame(lines, columns=_NO_FAULTS.columns)


def _leading(values: Tensor, least: float) -> list[int]:
    order = values.argsort(descending=True, stable=True)
    return order[values[order] >= least].tolist()


def _unranked(clocks: TimeFeatures, data: Data, sample: Data, *, keep_rows: bool = True) -> Gauge:
    territory, nothing = Territory.fit(sample), torch.empty(0, dtype=torch.float64)
    return Gauge(
        clocks, territory, Limits.fit(data), territory(sample.x) if keep_rows else None, nothing, nothing
    )


@remembered
def _gauge(model: Model) -> Gauge:
    if model.training is None:
        if "gauge" not in model.summaries:
            raise InputError(
                "Familiarity needs the training rows or a summary of them, and this model has neither."
            )
        return model.summaries["gauge"]
    clocks, data = _stopped(model, model.training.solved)
    sample = _reference_rows(data)
    part = sample.parts(_PARTS)
    if len(part.unique()) < 2:  # One group or one time is all that an edit left.
        part = torch.arange(len(sample)) % _PARTS
    measured: list[tuple[Tensor, Tensor]] = []
    for k in part.unique().flip(0):
        # No row helps to describe the territory that it is placed in; nor does its group, or a later row.
        rest = sample.take(part != k if sample.times is None else part < k)
        early = sample.times is not None and measured and len(rest) < len(sample) / 2
        if len(rest) and not early and sum(len(done) for done, _ in measured) < _RANKED:
            measured.append(_measure(_unranked(clocks, rest, rest), model, sample.x[part == k]))
    return _unranked(clocks, data, sample).ranking(*(torch.cat(side) for side in zip(*measured, strict=True)))


def _measure(gauge: Gauge, model: Model, x: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's remoteness, and the surprise of its worst single value."""
    remoteness, breach = torch.empty(2, len(x), dtype=torch.float64)
    for rows in spans(len(x), 2048):
        values = gauge.clocks(x[rows, : len(model.schema.features)])
        z = gauge.territory(values)
        if gauge.reference is None:
            remoteness[rows] = (
                z.norm(dim=1) * (1 - closeness(model, gauge.clocks(x[rows]))).clamp(min=1e-6).sqrt()
            )
        else:
            # The small second term orders the rows that have exact copies.
            distances = nearest(z, gauge.reference, _NEIGHBOURS)[0]
            remoteness[rows] = distances.mean(1).round(decimals=5) + 0.01 * z.norm(dim=1)
        breach[rows] = gauge.limits.surprise(values).amax(1)
    return remoteness.round(decimals=9), breach  # Equal rows must tie, whatever batch they come in.


def _rank(ordered: Tensor, values: Tensor) -> Tensor:
    """The share of `ordered` at or above each value.

    Past the largest it keeps falling, so that even a small table can flag a row.
    """
    at_least = len(ordered) - torch.searchsorted(ordered, values.contiguous())
    beyond = ((values - ordered[-1]) / ordered.mean().clamp(min=1e-9)).clamp(0, 50)
    return (1 + at_least.double()) / (1 + len(ordered)) * (-beyond).exp()
