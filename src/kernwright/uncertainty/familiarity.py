"""Familiarity: the conformal p-value of a row's novelty score, among training rows that were held out."""

from dataclasses import dataclass, replace

import pandas as pd
import torch
from torch import Tensor

from kernwright.data.rows.anonymity import microaggregated, without_copies
from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.linalg.neighbours import nearest
from kernwright.linalg.tiles import spans
from kernwright.model import Model
from kernwright.model.neighbours import closeness
from kernwright.model.outline import schema_rows
from kernwright.model.time_features import TimeFeatures
from kernwright.model.variants import by_kind
from kernwright.runtime.cache import remembered
from kernwright.runtime.records import record
from kernwright.solvers.kmeans import group_means, kmeans
from kernwright.uncertainty.novelty import Limits, RankWhitener

UNFAMILIAR = 0.01  # The familiarity up to which `abstain` flags a row by default.
NEIGHBOURS = 3
_PARTS = 10
_RANKED = 4_000  # Held-out rows to rank among.
_REFERENCE_CELLS = 2_000_000
_MEANS = 32  # That stand for the rows of a model that keeps none.
_BLAMED = 3
_NO_FAULTS = pd.DataFrame({"row": [0], "column": [""], "reason": [""]})[:0]


@record("gauge")
@dataclass(frozen=True, eq=False)
class NoveltyScore:
    """Minus the log rank of a row's distance from its neighbours, plus the surprise of its worst value."""

    time_features: TimeFeatures
    whitener: RankWhitener
    limits: Limits
    reference: Tensor | None  # (m, e) whitened training rows, or means of them. Older files may have none.
    remoteness: Tensor  # (q,) the held-out rows' distances, sorted
    surprise: Tensor  # (q,) the held-out rows' scores, sorted

    @classmethod
    def fit(cls, model: Model, data: Data, *, keep_rows: bool) -> "NoveltyScore":
        """Describe the training rows, and rank each against a description that was made without it."""
        data = replace(data, x=schema_rows(model, data), features=model.schema.features)
        time = model.structure.time if model.structure else None
        shown = (lambda rows: rows) if keep_rows else microaggregated
        timed = data if time is None else replace(data, times=data.x[:, time])
        time_features = TimeFeatures.fit(timed if timed.times is None else shown(timed))
        data = replace(data, x=time_features(data.x)) if len(time_features.features) else data

        def described(rows: Data, some: Data) -> NoveltyScore:
            seen, nothing = shown(rows), torch.empty(0, dtype=torch.float64)
            whitener = RankWhitener.fit(seen if some is rows else shown(some))
            z = whitener((some if keep_rows else without_copies(some).sample(20 * _MEANS)).x)
            reference = z if keep_rows else kmeans(group_means(z, rows.generator()), _MEANS, rows.generator())
            return cls(time_features, whitener, Limits.fit(seen), reference, nothing, nothing)

        sample = data.sample(reference_size(model))
        part = sample.parts(_PARTS if keep_rows else _PARTS // 2)
        if len(part.unique()) < 2:  # One group or one time is all that an edit left.
            part = torch.arange(len(sample)) % _PARTS
        measured: list[tuple[Tensor, Tensor]] = []
        for k in part.unique().flip(0):
            # A row is left out together with its group, and with every later row.
            rest = sample.take(part != k if sample.times is None else part < k)
            early = sample.times is not None and measured and len(rest) < len(sample) / 2
            if len(rest) and not early and sum(len(done) for done, _ in measured) < _RANKED:
                measured.append(described(rest, rest).measure(model, sample.x[part == k]))
        distances, worst = (torch.cat(side) for side in zip(*measured, strict=True))
        ordered = distances.sort().values
        scores = worst - _rank(ordered, distances).log()
        return replace(described(data, sample), remoteness=ordered, surprise=scores.sort().values)

    def measure(self, model: Model, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each encoded row's distance from its neighbours, and the surprise of its worst value."""
        distance, worst = torch.empty(2, len(x), dtype=torch.float64)
        for rows in spans(len(x), 2048):
            values = self.time_features(x[rows, : len(model.schema.features)])
            z = self.whitener(values)
            if self.reference is None:
                apart = (1 - closeness(model, self.time_features(x[rows]))).clamp(min=1e-6)
                distance[rows] = z.norm(dim=1) * apart.sqrt()
            else:
                # The small second term orders the rows that have exact copies.
                near = nearest(z, self.reference, NEIGHBOURS)[0]
                distance[rows] = near.mean(1).round(decimals=5) + 0.01 * z.norm(dim=1)
            worst[rows] = self.limits.surprise(values).amax(1)
        return distance.round(decimals=9), worst  # Equal rows must tie, whatever batch they come in.


def reference_size(model: Model) -> int:
    """The most training rows that a new row's neighbours are sought among."""
    return min(20_000, max(2_000, _REFERENCE_CELLS // len(model.schema.features)))


def familiarity(model: Model, x: Tensor) -> Tensor:
    """The share of held-out rows of its own kind that are at least as novel as each encoded row, (n,)."""

    def ranks(each: Model, rows: Tensor, _: Tensor) -> Tensor:
        novelty = novelty_of(each)
        distance, worst = novelty.measure(each, rows)
        return _rank(novelty.surprise, worst - _rank(novelty.remoteness, distance).log())

    return by_kind(model, x, ranks)


def faults(model: Model, x: Tensor, rows: Tensor) -> pd.DataFrame:
    """For the chosen `rows` of x, the columns that make them unfamiliar, worst first, and why."""
    if not len(rows):
        return _NO_FAULTS.copy()
    novelty, features = novelty_of(model), model.schema.features
    lines = []
    for part in spans(len(rows), 256):
        values = novelty.time_features(x[rows[part], : len(features)])
        z = novelty.whitener(values)
        if novelty.reference is not None:
            z = z - novelty.reference[nearest(z, novelty.reference, NEIGHBOURS)[1]].mean(1)
        odd = torch.zeros_like(values).index_add_(1, novelty.whitener.feature, novelty.whitener.blame(z))
        for row, value, breach, oddness in zip(
            rows[part].tolist(), values, novelty.limits.surprise(values), odd, strict=True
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


@remembered
def novelty_of(model: Model) -> NoveltyScore:
    """The model's novelty score: the one that it stores, or one made from its training rows."""
    if model.training is not None:
        return NoveltyScore.fit(model, model.training.solved, keep_rows=True)
    if "gauge" not in model.summaries:
        raise InputError(
            "Familiarity needs the training rows or a summary of them, and this model has neither."
        )
    return model.summaries["gauge"]


def _rank(ordered: Tensor, values: Tensor) -> Tensor:
    """The share of `ordered` at or above each value.

    Past the largest it keeps falling, so that even a small table can flag a row.
    """
    at_least = len(ordered) - torch.searchsorted(ordered, values.contiguous())
    beyond = ((values - ordered[-1]) / ordered.mean().clamp(min=1e-9)).clamp(0, 50)
    return (1 + at_least.double()) / (1 + len(ordered)) * (-beyond).exp()
