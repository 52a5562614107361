"""Familiarity: the conformal p-value of a row's novelty score, among training rows that were held out.

The score uses no label. It has two parts: `Limits` judges each value alone, and `RankWhitener` the whole row.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kernwright.data.columns.payloads import carriers
from kernwright.data.rows.anonymity import microaggregated, without_copies
from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.kernels.encoding import Indicators
from kernwright.linalg.neighbours import nearest
from kernwright.linalg.tiles import spans
from kernwright.model import Model
from kernwright.model.extrapolation import TimeFeatures
from kernwright.model.outline import schema_rows
from kernwright.model.variants import by_kind
from kernwright.runtime.cache import remembered
from kernwright.runtime.records import record
from kernwright.solvers.kmeans import group_means, kmeans

UNFAMILIAR = 0.01  # The familiarity up to which `abstain` flags a row by default.
NEIGHBOURS = 3
_PARTS = 10
_RANKED = 4_000  # Held-out rows to rank among.
_REFERENCE_CELLS = 2_000_000
_MEANS = 32  # That stand for the rows of a model that keeps none.
_BLAMED = 3
_NEW_LEVEL = "a category never seen in training"
_NO_FAULTS = pd.DataFrame({"row": [0], "column": [""], "reason": [""]})[:0]
_KNOTS = 65
_FLAG = 0.4  # The height of an indicator, beside ranks that run from 0 to 1.
_NOISE = 1e-3  # The variance that whitening adds in every direction.
_WHITENED_UP_TO = 512
_ALARM = 12.0  # A surprise, as minus the log of a chance, that no ordinary row reaches.
_RARE = 0.002  # A column that brings new levels more often than this raises less of an alarm with one.


@record("limits")
@dataclass(frozen=True, eq=False)
class Limits:
    """Each feature's range, levels and gaps in training, and how surprising a value outside them is."""

    low: Tensor  # (d,)
    high: Tensor  # (d,)
    gaps: Tensor  # (d,) bool
    categories: Tensor  # (c,) feature
    seen: tuple[Tensor, ...]  # (levels + 1,) bool for each category; the first is for levels without a name
    alarm: Tensor  # (c,) the surprise of a new level

    @classmethod
    def fit(cls, data: Data) -> "Limits":
        x = data.x.numpy().copy() if (keys := carriers(data.features)) else data.x.numpy()
        x[:, keys] = np.nan  # A key has no range, and a new one is no surprise.
        categories = [j for j, feature in enumerate(data.features) if feature.levels and not feature.payload]
        counts = [
            (data.x[~data.x[:, j].isnan(), j] + 1).long().bincount(minlength=data.features[j].levels + 1)
            for j in categories
        ]
        # Good and Turing: the share of rows alone in their level estimates the chance of a new one.
        novelty = torch.tensor([int((count[1:] == 1).sum()) for count in counts], dtype=torch.float64)
        return cls(
            torch.from_numpy(np.fmin.reduce(x)),
            torch.from_numpy(np.fmax.reduce(x)),
            data.x.sum(0).isnan(),
            torch.tensor(categories, dtype=torch.int64),
            tuple(count > 0 for count in counts),
            _ALARM / (1 + (novelty / max(3, _RARE * len(x))) ** 4),
        )

    def surprise(self, x: Tensor) -> Tensor:
        """(n, d): 0 for a value like those seen, and past 5 for one that no ordinary row would hold."""
        span = self.high - self.low
        span = torch.where(span > 0, span, self.high.abs().clamp(min=1))
        excess = (torch.maximum(x - self.high, self.low - x) / span).clamp(min=0).nan_to_num()
        surprise = _ALARM * excess.log1p()
        if self.seen:
            by_level = [alarm * ~seen for seen, alarm in zip(self.seen, self.alarm, strict=True)]
            starts = torch.tensor([0, *map(len, self.seen[:-1])]).cumsum(0)
            slots = (x[:, self.categories] + 1).nan_to_num() + starts
            surprise[:, self.categories] = torch.cat(by_level)[slots.long()]
        return torch.where(x.isnan(), _ALARM / 2 * ~self.gaps, surprise)


@record("territory")
@dataclass(frozen=True, eq=False)
class RankWhitener:
    """Maps rows to their ranks and indicators, ZCA-whitened, so that a broken correlation lies far out.

    A learned kernel will not do for this: it ignores the columns that do not predict, and its warps go flat.
    """

    numbers: Tensor  # (k,) feature
    knots: Tensor  # (k, 65) quantiles
    indicators: Indicators
    mean: Tensor  # (e,)
    whitening: Tensor | None  # (e, e), symmetric; None for a table too wide for it

    @classmethod
    def fit(cls, data: Data) -> "RankWhitener":
        numbers = torch.tensor([j for j, f in enumerate(data.features) if not f.levels], dtype=torch.int64)
        values = np.sort(data.x[:, numbers].numpy().T)  # Gaps sort last.
        last = (np.isfinite(values).sum(1, keepdims=True) - 1).clip(0)
        knots = np.take_along_axis(values, (last * np.linspace(0, 1, _KNOTS)).round().astype(int), 1)
        quantiles = torch.from_numpy(knots).nan_to_num()
        plain = cls(numbers, quantiles, Indicators.fit(data), torch.zeros(()), None)
        u = plain(data.x)
        mean, whitening = u.mean(0), None
        if u.shape[1] <= _WHITENED_UP_TO:
            variances, axes = torch.linalg.eigh(u.sub_(mean).T @ u / len(u))
            whitening = axes * (variances + _NOISE).rsqrt() @ axes.T
        return replace(plain, mean=mean, whitening=whitening)

    @property
    def feature(self) -> Tensor:
        """The feature behind each dimension."""
        return torch.cat([self.numbers, self.indicators.feature])

    def __call__(self, x: Tensor) -> Tensor:
        u = torch.cat([self._ranks(x).T, _FLAG * self.indicators(x).double()], 1) - self.mean
        return u if self.whitening is None else u @ self.whitening

    def blame(self, offset: Tensor) -> Tensor:
        """How much of each squared `offset` (n, e) goes away if one dimension alone is free to move."""
        if self.whitening is None:
            return offset.square()
        return (offset @ self.whitening).square() / self.whitening.square().sum(0)

    def _ranks(self, x: Tensor) -> Tensor:
        values = x.index_select(1, self.numbers).T
        values = torch.where(values.isnan(), self.knots[:, _KNOTS // 2, None], values)
        values = values.clamp(self.knots[:, :1], self.knots[:, -1:]).contiguous()
        above, past = (torch.searchsorted(self.knots, values, right=side) for side in (False, True))
        low, high = self.knots.gather(1, (above - 1).clamp(min=0)), self.knots.gather(1, above)
        between = above - (high - values) / (high - low)
        return torch.where(past > above, (above + past - 1) / 2, between) / (_KNOTS - 1)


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
                apart = (1 - model.closeness(self.time_features(x[rows]))).clamp(min=1e-6)
                distance[rows] = (z.norm(dim=1) * apart.sqrt()).round(decimals=9)
            else:
                distance[rows] = remoteness_of(z, nearest(z, self.reference, NEIGHBOURS)[0].sqrt())
            worst[rows] = self.limits.surprise(values).amax(1)
        return distance, worst

    def rank(self, distance: Tensor, worst: Tensor) -> Tensor:
        """The familiarity of rows that `measure` so."""
        return _rank(self.surprise, worst - _rank(self.remoteness, distance).log())


def remoteness_of(z: Tensor, near: Tensor) -> Tensor:
    """The mean of the distances `near`, and a little of |z| to order the rows that have exact copies.

    It is rounded, since equal rows must tie whatever batch they come in.
    """
    return (near.mean(1).round(decimals=5) + 0.01 * z.norm(dim=1)).round(decimals=9)


def reference_size(model: Model) -> int:
    """The most training rows that a new row's neighbours are sought among."""
    return min(20_000, max(2_000, _REFERENCE_CELLS // len(model.schema.features)))


def familiarity(model: Model, x: Tensor) -> Tensor:
    """The share of held-out rows of its own kind that are at least as novel as each encoded row, (n,)."""

    def ranks(each: Model, rows: Tensor, _: Tensor) -> Tensor:
        return novelty_of(each).rank(*novelty_of(each).measure(each, rows))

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
        breaches = novelty.limits.surprise(values)
        for row, value, breach, oddness in zip(rows[part].tolist(), values, breaches, odd, strict=True):
            reasons: dict[str, str] = {}
            for j in _leading(breach, 1.0):
                new = _NEW_LEVEL if features[j].levels else "outside the training range"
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
