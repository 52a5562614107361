"""A support set as the network takes it: basis functions, standardized targets, and fixed statistics."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.kernels.encoding import Ramps
from kernwright.kernels.in_context.form import totals

BASIS_FACTS, COLUMN_FACTS, TASK_FACTS = 7, 10, 12

_PERIODS = 24  # Rows with times are left out a period at a time.
_FACT_ROWS = 1_024
_MOST_MIXED = 64


def ramp_count(rows: int, features: int) -> int:
    """More rows can tell more pieces of a curve apart. A wide table gets fewer, to bound its cost."""
    features = max(1, features)
    return max(4, min(round(2.2 * rows**0.28), 20, 6 + 240 // features, 4 + 2_000 // features))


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
        return cls(
            *layout,
            y,
            unit.float(),
            rates,
            weight,
            groups,
            _directions(warped),
            straight,
            skew_direction,
            *facts,
        )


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
