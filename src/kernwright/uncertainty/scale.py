"""σ(x), the size of error to expect of one prediction.

It is a regression of held-out rows' absolute errors on `Signals`: what is known before the outcome.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.stats import rankdata
from torch import Tensor

from kernwright.data.columns.payloads import withheld
from kernwright.data.rows.anonymity import aggregated
from kernwright.data.rows.data import Data
from kernwright.fit.trends import RANGE_PARTS, along
from kernwright.losses import loss_for
from kernwright.losses.calibration import least
from kernwright.model import Model, Training
from kernwright.model.outline import typical_rows
from kernwright.runtime.cache import remembered
from kernwright.runtime.records import record
from kernwright.uncertainty.posterior import MARGINAL_ROWS, Posterior, posterior_of

_MOST_HELD = 4_000
_PROBED_ROWS = 24

# The powers of the prediction, the remoteness and the time ahead: each one's prior mean, and its shift as a
# share of its mean. A random walk's error grows as the root of the time.
_PRIOR, _SHIFTS = (0.45, 0.7, 0.5), (0.2, 0.1, 0.1)
_PRIOR_ROWS = 9.0

_KNOTS = (0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99)  # The quantiles at which a curve may bend.
_REMOTENESS = 2  # Its place among the inputs of the curves.
_LEAST, _SHRINKAGE = 0.05, 0.9  # An estimated size is partly noise, so it has a floor and a power under 1.
_CURVED_FROM = 100  # Independent rows.
_MOST_COLUMNS, _CLEAR = 6, 8.0  # A column gets a curve if its χ², of two degrees of freedom, is this large.
_RIDGES = torch.tensor([1e9, 256, 64, 16, 4, 1], dtype=torch.float64)
_PARTS, _PERIODS = 10, 5
_UNIT = 1.5  # Of the mean error: added before the logarithm, so that lucky hits do not steer the fit.


@dataclass(frozen=True)
class Signals:
    """Of n predictions of t targets, in the targets' own units."""

    predicted: Tensor  # (n, t)
    disagreement: Tensor  # (n, t) how far the members stray from the prediction
    # (n,) the posterior's standard deviation. Without the training rows, the distance from the centers.
    remoteness: Tensor
    ahead: Tensor  # (n,) the time since the last row that the prediction knew
    x: Tensor  # (n, d) the schema's features
    leeway: Tensor  # (n, t) how far a trend could carry a row that lies past the training rows

    @classmethod
    def of(
        cls,
        model: Model,
        x: Tensor,
        exposure: Tensor,
        raw: Tensor,
        members: list[Tensor],
        remoteness: Tensor,
        end: float,
    ) -> "Signals":
        """From the raw predictions of the model and of its `members`, with no leeway."""
        rate, time = model.loss.link(raw), _time_feature(model)
        pairs = zip(model.machines, members, strict=True)
        disagreement = sum(machine.weight * (model.loss.link(own) - rate).abs() for machine, own in pairs)
        ahead = x.new_zeros(len(x)) if time is None else (x[:, time] - end).nan_to_num().clamp(min=0)
        own = withheld(x[:, : len(model.schema.features)], model.schema.features)
        return cls(rate * exposure, disagreement * exposure, remoteness, ahead, own, torch.zeros_like(rate))

    def take(self, rows: Tensor) -> "Signals":
        """The chosen rows alone."""
        return Signals(*(values[rows] for values in vars(self).values()))


def signals_of(model: Model, x: Tensor, exposure: Tensor, end: float) -> Signals:
    """For new rows, whose `exposure` is (n, 1), where the training rows' times ran to `end`."""
    members = [machine(x) for machine in model.machines]
    raw = model.carried(x) + sum(m.weight * own for m, own in zip(model.machines, members, strict=True))
    found = Signals.of(model, x, exposure, raw, members, _remoteness(model, posterior_of(model), x), end)
    if model.edges is not None:
        excess = model.edges.excess(x)
        for k in excess.any(0).nonzero()[:, 0].tolist():
            found.leeway.add_(excess[:, k, None] * steepness(model, k) * exposure)
    return found


def held_out_signals(model: Model, shipped: Model | None = None) -> tuple[Tensor, Signals, Data]:
    """Some positions in the held-out predictions, their signals and their rows.

    Each row has the posterior given its fold's support rows, unless the `shipped` model keeps no rows.
    """
    held, data, parts, start = model.kept.held_out, model.kept.data, [], 0
    chosen = held_once(model.kept)[:_MOST_HELD].sort().values
    for fold in held.folds:
        at, start = chosen[(start <= chosen) & (chosen < start + len(fold.query))], start + len(fold.query)
        rows, support, raw = data.take(held.rows[at]), data.take(fold.support), held.raw[at]
        members = [held.members.get(machine.name, held.raw)[at] for machine in model.machines]
        posterior = None if shipped else Posterior.of(model, support, MARGINAL_ROWS)
        remoteness, end = _remoteness(shipped or model, posterior, rows.x), last_time(model, support)
        parts.append(Signals.of(model, rows.x, rows.exposures(), raw, members, remoteness, end))
    columns = zip(*(vars(part).values() for part in parts), strict=True)
    return chosen, Signals(*map(torch.cat, columns)), data.take(held.rows[chosen])


def held_once(training: Training) -> Tensor:
    """Positions in the held-out predictions, shuffled. A row that several folds hold out counts once."""
    rows = training.held_out.rows
    shuffled = torch.randperm(len(rows), generator=training.data.generator()).tolist()
    once = dict(zip(rows[shuffled].tolist(), shuffled, strict=True))
    return torch.tensor(list(once.values()), dtype=torch.int64)


def last_time(model: Model, rows: Data) -> float:
    """The latest time among the rows."""
    j = _time_feature(model)
    return 0.0 if j is None or not len(rows) else float(rows.x[:, j].nan_to_num(-torch.inf).max())


@remembered
def steepness(model: Model, k: int) -> Tensor:
    """How fast typical rows' answers change, per range, in the steeper of the two fifths before edge k.

    Where a trend is carried on, half of that is left as doubt. None is left where the posterior has its own.
    """
    assert model.edges is not None
    steps = torch.arange(-2, 1, dtype=torch.float64) / RANGE_PARTS
    raw = along(model, model.edges, k, typical_rows(model)[:_PROBED_ROWS], steps)
    slope = model.loss.link(raw).diff(dim=0).square().mean(1).sqrt().amax(0) * RANGE_PARTS
    own = sum(m.weight for m, kernel in model.kernels() if kernel.tags.unbounded and model.training)
    return torch.where(model.edges.slopes[k] != 0, slope / 2, slope) * max(0, 1 - own)


@record("power_law")
@dataclass(frozen=True, eq=False)
class PowerLaw:
    """Π ((input + shift) / typical)^power, over the prediction, the remoteness and the time ahead."""

    shift: Tensor  # (3,)
    typical: Tensor  # (3,)
    power: Tensor  # (3,)

    @staticmethod
    def inputs(signals: Signals, k: int) -> Tensor:
        return torch.stack([signals.predicted[:, k].clamp(min=0), signals.remoteness, signals.ahead], 1)

    @classmethod
    def fit(cls, inputs: Tensor, misses: Tensor, count: float, *, positive: bool) -> "PowerLaw":
        """A gamma regression, with a prior that rules when the `count` of independent rows is small."""
        used = (inputs.mean(0) > 0) & torch.tensor([positive, True, True])
        shift = torch.where(used, inputs.new_tensor(_SHIFTS) * inputs.mean(0), 1.0)
        logs, prior = (inputs + shift).log(), inputs.new_tensor(_PRIOR) * used
        centred, sizes = (logs - logs.mean(0)) * used, misses / (float(misses.mean()) or 1.0) + 0.02

        def objective(power: Tensor) -> tuple[float, Tensor]:
            ratios, away = sizes * (-centred @ power).exp(), power - prior
            value = count * ratios.mean().log() + _PRIOR_ROWS * away @ away / 2
            return float(value), _PRIOR_ROWS * away - count * ratios @ centred / ratios.sum()

        return cls(shift, logs.mean(0).exp(), least(objective, prior, [(0, 1.5), (0, 1.5), (0, 1)]))

    def __call__(self, inputs: Tensor) -> Tensor:
        return (((inputs + self.shift) / self.typical).log() @ self.power).exp()


@record("scale")
@dataclass(frozen=True, eq=False)
class Scale:
    """A power law, times an additive model of the prediction, disagreement, remoteness and a few columns.

    Each curve is piecewise linear, and flat beyond the held-out rows' range. A row more remote than those
    were gets more in proportion, up to `most`.
    """

    law: PowerLaw
    columns: Tensor  # (c,) features
    knots: Tensor  # (3 + c, k)
    coef: Tensor  # (1 + (3 + c) k,)
    unit: float
    most: float  # The error of a model that knows nothing.

    @classmethod
    def fit(cls, signals: Signals, k: int, rows: Data, count: float) -> tuple["Scale", Tensor]:
        """For target k of held-out `rows`, and the σ that each gets from the other or the earlier rows."""
        actual, powered = rows.amounts()[:, k], PowerLaw.inputs(signals, k)
        misses = (actual - signals.predicted[:, k]).abs()
        # A quantile's misses are mostly its offset from the middle, which a refit moves from place to place.
        curved = count >= _CURVED_FROM and loss_for(rows).quantile is None
        law = PowerLaw.fit(powered, misses, count, positive=bool(actual.min() >= 0))
        misses /= law(powered)
        unit = _UNIT * float(misses.mean()) or 1e-300
        target = (misses / unit).log1p()
        columns = _telling_columns(signals.x, target, count)[: _MOST_COLUMNS * curved]
        inputs = _inputs(signals, k, columns)
        basis = _basis(inputs, knots := torch.stack([_knots(values) for values in inputs.T]))
        guesses = target.mean().repeat(len(_RIDGES), len(target))
        for own, others in rows.cross_fitting(_PARTS if rows.times is None else _PERIODS):
            if curved and others.any():
                guesses[:, own] = _ridges(basis[others], target[others]) @ basis[own].T
        best = int((guesses - target).square().sum(1).argmin())
        fitted = cls(law, columns, knots, _ridges(basis, target)[best], unit, float(actual.std(correction=0)))
        return fitted, fitted._size(guesses[best], signals, k)

    def __call__(self, signals: Signals, k: int) -> Tensor:
        return self._size(_basis(_inputs(signals, k, self.columns), self.knots) @ self.coef, signals, k)

    def _size(self, logarithm: Tensor, signals: Signals, k: int) -> Tensor:
        size = self.unit * (logarithm.expm1().clamp(min=0) + _LEAST) ** _SHRINKAGE
        size = size * self.law(PowerLaw.inputs(signals, k))
        stretch = (signals.remoteness / self.knots[_REMOTENESS, -1]).nan_to_num(1)
        return size.maximum((size * stretch ** (1 - self.law.power[1])).clamp(max=self.most))


def _time_feature(model: Model) -> int | None:
    """The feature that orders the rows, if the model was scored on later ones."""
    features = enumerate(model.schema.features)
    return next((j for j, it in features if it.column == model.schema.time and it.role == "trend"), None)


def _remoteness(model: Model, posterior: Posterior | None, x: Tensor) -> Tensor:
    if posterior is None:
        return (1 - model.closeness(x)).clamp(min=0).sqrt()
    return (posterior.variance(x) + posterior.noise).sqrt()


def _inputs(signals: Signals, k: int, columns: Tensor) -> Tensor:
    own = [signals.predicted[:, k], signals.disagreement[:, k], signals.remoteness]
    return torch.cat([torch.stack(own, 1), signals.x[:, columns]], 1)


def _telling_columns(x: Tensor, target: Tensor, count: float) -> Tensor:
    """The features whose ranks, or distances from the middle rank, go with the `target`; the best first."""
    ranks = torch.from_numpy(rankdata(x.nan_to_num().numpy(), axis=0))
    shapes = torch.stack([ranks, (ranks - ranks.mean(0)).abs()])
    shapes, target = shapes - shapes.mean(1, keepdim=True), target - target.mean()
    correlations = (target @ shapes / (shapes.norm(dim=1) * target.norm())).nan_to_num(0, 0, 0)
    statistics, order = (count * correlations.square().sum(0)).sort(descending=True, stable=True)
    return order[statistics > _CLEAR]


def _knots(values: Tensor) -> Tensor:
    """Quantiles that quote no single row."""
    known = np.sort(values[values.isfinite()].numpy())
    means = aggregated(known) if len(known) >= 5 else [0.0]
    return torch.from_numpy(np.quantile(means, _KNOTS)).nan_to_num()


def _basis(inputs: Tensor, knots: Tensor) -> Tensor:
    """A constant, and per input a ramp between each pair of knots and their sum, which favours a trend."""
    ramps = ((inputs[:, :, None] - knots[:, :-1]) / knots.diff()).clamp(0, 1).nan_to_num(0.5)
    apart = knots.diff() > 1e-14 * knots.abs().amax(1, keepdim=True)  # By more than rounding.
    ramps = (ramps - 0.5) * apart
    return torch.cat([inputs.new_ones(len(inputs), 1), ramps.flatten(1), ramps.sum(2)], 1)


def _ridges(basis: Tensor, target: Tensor) -> Tensor:
    """The coefficients for each of the ridges, (ridges, columns). The constant is free."""
    penalty = _RIDGES[:, None] * (torch.arange(basis.shape[1]) > 0)
    return torch.linalg.solve(basis.T @ basis + penalty.diag_embed(), (target @ basis).expand_as(penalty))
