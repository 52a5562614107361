"""What the network reads of a support set, and the numbers that it moves to make a kernel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.kernels.encoding import Ramps
from kernwright.kernels.in_context.form import Form, totals

BASIS_FACTS, COLUMN_FACTS, TASK_FACTS = 7, 10, 12

_PERIODS = 24  # Rows with times are left out a period at a time.
_FACT_ROWS = 1_024
_MOST_MIXED = 64

MIDDLING = 6_000  # Rows, up to which fewer ramps and smaller blocks do as well, in two thirds of the time.
PER_BASIS, PER_COLUMN, PER_TABLE = 4, 5, 15


def ramp_count(rows: int, features: int) -> int:
    """More rows can tell more pieces of a curve apart. A wide table gets fewer, to bound its cost."""
    features, most = max(1, features), 14 if rows <= MIDDLING else 20
    return max(4, min(round(2.2 * rows**0.28), most, 6 + 240 // features, 4 + 2_000 // features))


def ramps_for(data: Data) -> Ramps:
    """The encoding of these rows. If no column varies, it is one ramp that never rises."""
    ramps = Ramps.fit(data, ramp_count(len(data), len(data.features)))
    if len(ramps.feature):
        return ramps
    one = torch.ones(1, dtype=torch.float64)
    return replace(ramps, ramp_of=0 * one.long(), start=1e300 * one, run=one, height=one)


@dataclass(frozen=True)
class Support:
    """n rows, in float32."""

    basis: Tensor  # (n, a) less `centre`
    centre: Tensor  # (a,)
    height: Tensor  # (a,) each basis function's starting weight in its slot
    slot: Tensor  # (a,)
    column: Tensor  # (a,)
    slot_column: Tensor  # (s,)
    y: Tensor  # (n, t) centred, with variances that sum to 1
    unit: Tensor  # (t,) what `y` was divided by
    rates: Tensor | None  # (t,) of the classes
    weight: Tensor  # (n,) of mean 1
    groups: Tensor | None  # (n,) rows that are left out together
    directions: Tensor  # (s, k)
    straight: Tensor  # (a,) the step in log warp that would give a number its own spacing back
    skew_direction: Tensor  # (a,) the direction in which the target's long tail lies
    basis_facts: Tensor
    column_facts: Tensor
    task_facts: Tensor

    @classmethod
    def of(cls, data: Data, ramps: Ramps) -> "Support":
        """The rows of a least-squares problem, encoded by `ramps`."""
        basis = torch.cat([ramps(x).float() for x in data.x.split(_FACT_ROWS)])
        centre = basis.mean(0)
        basis -= centre
        present, column = ramps.feature.unique(return_inverse=True)
        slot, height = ramps.slots, ramps.heights.float()
        slot_column = column.new_zeros(len(slot.unique())).scatter(0, slot, column)
        unit = data.spread() * math.sqrt(data.y.shape[1])
        y, weight = ((data.y - data.mean()) / unit).float(), (data.weights() / data.weights().mean()).float()
        rates = None if data.labels is None else data.mean().clamp(min=0.5 / len(data)).float()
        groups = data.parts(_PERIODS) if data.times is not None else data.groups

        some = torch.randperm(len(data), generator=data.generator())[:_FACT_ROWS]
        warped = totals(basis[some] * height, slot, len(slot_column))
        skew = (weight * y.square().sum(1)) @ y / len(y)
        tail = (1.5 * y[some] @ skew / (1 + skew.square().sum()).sqrt()).asinh()
        skew_direction = _regress(basis[some] * height.sqrt(), tail - tail.mean()) * height.sqrt()

        is_ramp = (torch.arange(len(slot)) < len(ramps.ramp_of)).float()
        variance = basis.square().mean(0)
        association = (basis.T @ (y * weight[:, None])).square().sum(1) / len(y) / (variance + 1e-6)
        straight = _straightening(ramps, variance.sqrt() * height)
        count = totals(torch.ones_like(height), column, len(present))
        basis_facts = [height.log(), (2 * centre - 1) * is_ramp, 2 * variance.sqrt(), is_ramp]
        basis_facts += [association.log1p() / 2, (len(y) * variance).log1p() / 3 - 1, straight]
        column_facts = [
            count.log() / 2,
            totals(is_ramp, column, len(present)) / count,
            (count < 3).float(),
            torch.tensor([data.features[j].role == "mean" for j in present.tolist()]).float(),
            totals(variance, column, len(present)) / count * 4,
            (totals(association, column, len(present)) / count).log1p() / 2,
            (totals(association, column, len(present)) / len(y)).sqrt(),
            _redundancy(warped, slot_column, len(present)),
            totals(warped.pow(4).mean(0), slot_column, len(present)).log1p() / 2,
            (totals(straight.square(), column, len(present)) / count).sqrt(),
        ]
        task_facts = [
            math.log(min(len(y), 5_000) / 256),
            math.log(min(len(present), 400) / 10),
            math.log(min(len(slot) / len(y), 30)) / 2,
            math.log(min(y.shape[1], 30)),
            float(rates is not None),
            float(rates is not None and len(rates) == 2),
            0.0 if groups is None else math.log(min(len(y) / len(groups.unique()), 30)) / 2,
            float(weight.square().mean().log().clamp(max=2)),
            float(skew.norm().asinh()),
            float(y.square().sum(1).square().mean().log1p().clamp(max=6)) / 2,
            float(y.norm(dim=1).mean()) * 2 - 1.5,
            float(column_facts[7].mean()),
        ]
        facts = (torch.stack(basis_facts, 1), torch.stack(column_facts, 1), torch.tensor(task_facts))
        layout = (basis, centre, height, slot, column, slot_column)
        targets = (y, unit.float(), rates, weight, groups)
        return cls(*layout, *targets, _directions(warped), straight, skew_direction, *facts)


def _straightening(ramps: Ramps, sway: Tensor) -> Tensor:
    """log(run / height) for each ramp, less its feature's mean weighed by `sway`; 0 for an indicator."""
    count, slot = len(ramps.ramp_of), ramps.slots[: len(ramps.ramp_of)]
    logs, sway = (ramps.run / ramps.height).log(), sway[:count].double() + 1e-9
    mean = totals(logs * sway, slot, count)[slot] / totals(sway, slot, count)[slot]
    return torch.nn.functional.pad((logs - mean).clamp(-3, 3).float(), (0, len(ramps.indicators.feature)))


def _regress(x: Tensor, y: Tensor) -> Tensor:
    """Ridge regression's slopes, through the smaller of the two Gram matrices."""
    tall = len(x) > x.shape[1]
    system = x.T @ x if tall else x @ x.T
    system.diagonal().add_(3 * x.square().sum() / len(x) + 1e-3)
    return torch.linalg.solve(system, x.T @ y) if tall else x.T @ torch.linalg.solve(system, y)


def _redundancy(warped: Tensor, slot_column: Tensor, size: int) -> Tensor:
    """For each feature, the logarithm of how many slots say what its own do."""
    unit = warped / (warped.norm(dim=0) + 1e-6)
    echoes = (torch.linalg.multi_dot([unit, unit.T, unit]) * unit).sum(0)
    slots = totals(torch.ones_like(echoes), slot_column, size)
    return (totals(echoes, slot_column, size) / slots).clamp(1, 200).log() / 2


def _directions(warped: Tensor) -> Tensor:
    """The directions that the kernel may mix: every slot, or the principal ones of very many."""
    if warped.shape[1] <= _MOST_MIXED:
        return torch.eye(warped.shape[1])
    _, sizes, directions = torch.linalg.svd(warped[:384], full_matrices=False)
    return directions[: min(_MOST_MIXED, max(1, int((sizes > 1e-3 * sizes[0]).sum())))].T.contiguous()


class Answer(NamedTuple):
    """A kernel, with the ridge and the classes' link that suit it."""

    form: Form
    ridge: Tensor
    link: Tensor  # (3,) see `gradients.logits`


class State(NamedTuple):
    """Logarithms of factors on a plain starting kernel, but for log_amplitude, straightness and the mix."""

    basis: Tensor  # (a, PER_BASIS) warp, additive_variance, split_precision, log_amplitude
    columns: Tensor  # (d, PER_COLUMN) relevance, line, additive_variance, split_precision, straightness
    table: Tensor  # (PER_TABLE,) those five for all columns, then the scalars of `gradient_statistics`
    mix: Tensor  # (k, k)

    @classmethod
    def start(cls, support: Support) -> "State":
        zeros, mix = support.y.new_zeros, support.y.new_ones(support.directions.shape[1]).diag()
        columns = zeros(len(support.column_facts), PER_COLUMN)
        return cls(zeros(len(support.slot), PER_BASIS), columns, zeros(PER_TABLE), mix)

    @classmethod
    def mean(cls, states: Sequence["State"]) -> "State":
        return cls(*(torch.stack(own).mean(0) for own in zip(*states, strict=True)))

    def moved(self, basis: Tensor, columns: Tensor, table: Tensor, turn: Tensor) -> "State":
        """After these steps. The mix's step multiplies it, so a faint direction can grow round by round."""
        return State(
            (self.basis + basis).clamp(-5, 5),
            (self.columns + columns).clamp(-8, 7),
            (self.table + table).clamp(-12, 6),
            self.mix + self.mix @ turn,
        )

    def answer(self, support: Support) -> Answer:
        d, height = len(self.columns), support.height
        warp, additive_variance, split_precision, log_amplitude = self.basis.T
        columns = (self.columns + self.table[:PER_COLUMN]).T
        relevance, line = columns[:2, support.slot_column].exp()
        additive_variance_gain, split_precision_gain, straightness = columns[2:, support.column]
        scalars = self.table[PER_COLUMN:]
        radial, product, power, plane, level, ridge, slope, bend, softness, skew_direction = scalars
        form = Form(
            support.slot,
            warp=(warp + 1.5 * (straightness / 1.5).tanh() * support.straight).exp() * height,
            additive_variance=(additive_variance + additive_variance_gain).exp() * height * (0.06 / d),
            split_precision=(split_precision + split_precision_gain).exp() * height * (0.5 / d),
            log_amplitude=log_amplitude * height / d**0.5 + skew_direction * support.skew_direction,
            relevance=relevance * (0.3 / d**0.5),
            line=line * (0.2 / d),
            directions=support.directions,
            mix=self.mix,
            radial_gain=1.5 * radial.exp(),
            product_gain=0.25 * product.exp(),
            half_power=0.3 + 0.7 * (power + 0.5).sigmoid(),
            plane=0.1 * plane.exp(),
            level=0.3 * level.exp(),
        )
        link = torch.stack([0.6 * slope.exp(), 0.8 * bend.exp(), 0.06 * softness.exp()])
        return Answer(form, 0.25 * ridge.exp(), link)
