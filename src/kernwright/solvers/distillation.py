"""Models without rows: restating a solution, or distilling a larger model, the teacher, into free centers.

Neighbouring centers make the coefficients ill-conditioned, so gradient descent on them is slow. A teacher has
no noise to overfit, so they are solved exactly, and only the rest is learned by Adam (variable projection).
"""

import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from kernwright.data.columns.levels import COMMON
from kernwright.data.rows.anonymity import without_copies
from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.expansions import KernelExpansion, LearnedCenters, TermExpansion, TreeExpansion
from kernwright.expansions.base import Solution
from kernwright.expansions.trees import as_trees, without_small_leaves
from kernwright.kernels import Additive, InContext, Leaf
from kernwright.kernels.base import Kernel, device_for
from kernwright.kernels.text.joined import Joined
from kernwright.linalg.tiles import spans
from kernwright.runtime.adam import Adam
from kernwright.runtime.device import sent
from kernwright.runtime.memory import size_text
from kernwright.runtime.threads import checkpoint
from kernwright.solvers.base import Shape
from kernwright.solvers.kmeans import away_from_rows, group_means, neighbours, spread_of
from kernwright.solvers.primal import ridge_sums

MOST_ROWS = 16_384  # Training rows in a transfer set.
_MOST_CENTERS = 2048  # Of a restated solution.
_FEW_VALUES = 12  # A number with at most this many values is treated as a code, and not interpolated.
_RATE = 0.2
_ROWS_AT_ONCE = 2048
# A classifier is overconfident at its training rows. For logits, more neighbours and a larger ridge keep the
# student from copying that.
_NEIGHBOURS = {False: 9, True: 60}
_RIDGE = {False: 1e-9, True: 1e-5}  # Relative to the features' mean square.
_LEAST_CHANCE = 1e-3
_FLOOR = 0.03  # The least IRLS weight in the first step, for rows that the teacher is sure of.
_NEWTON_STEPS = 4


def restatable(kernel: Kernel) -> Kernel:
    """The kernel, configured so that `restated` can convert its solutions. One that cannot be is refused."""
    if isinstance(kernel, Joined):
        return kernel.without_rows()
    if isinstance(kernel, Leaf):
        return copy.deepcopy(kernel).set_params(min_rows=max(kernel.booster().min_rows, COMMON))
    if not kernel.spatial and not isinstance(kernel, Additive):
        raise InputError(
            f"keep_rows=False needs centers that can lie between rows, which the {kernel.name} kernel "
            "lacks. Use another kernel, or compress the fitted model."
        )
    return kernel


def restating_bytes(shape: Shape, budget: int) -> int:
    """The most that `restated` allocates. More than the `budget` is refused."""
    return distilling_bytes(shape, min(shape.rows // COMMON, _MOST_CENTERS), budget, moving=False)


def restated(solution: Solution, data: Data) -> Solution:
    """The solution on `data`, converted so that no part of it depends on fewer than five of those rows.

    A kernel that is linear in its terms goes exactly to primal weights, and the leaf kernel to leaf values.
    Any other is distilled into centers that are each a mean of five rows.
    """
    old: Any = solution.expansion
    if isinstance(old, TreeExpansion):
        return replace(solution, expansion=without_small_leaves(old, data))
    if not old.holds_rows() and not isinstance(old, LearnedCenters):
        return solution
    kernel, form = old.kernel, "a weight for each term"
    if isinstance(kernel, Joined):
        new: Any = TermExpansion(old.intercept, kernel, kernel.slopes(old.embedded, old.dual_coef))
    elif isinstance(kernel, Additive):
        identity = torch.eye(len(old.intercept), dtype=torch.float64)
        new = KernelExpansion(old.intercept, kernel, old.dual_coef.T @ old.embedded, identity, free=True)
    elif isinstance(kernel, Leaf):
        new, form = without_small_leaves(as_trees(old, kernel), data), "trees"
    else:
        rows = without_copies(data).sample(COMMON * _MOST_CENTERS)
        own = isinstance(old, LearnedCenters) and COMMON * len(old.centers) <= len(rows)
        centers = old.centers if own else group_means(kernel.embed_all(rows.x), data.generator())
        new, form = distil(old, kernel, centers, data).expansion, f"{len(centers):,} centers"
    return replace(solution, expansion=new, status=f"{solution.status}; kept as {form}")


def distil(
    teacher: Callable[[Tensor], Tensor],
    kernel: Kernel,
    centers: Tensor,
    data: Data,
    *,
    steps: int = 0,
    logits: bool = False,
) -> Solution:
    """An expansion on the embedded `centers` that matches the `teacher` on `data`'s rows and between them.

    With `steps`, the centers and the kernel's learnable parameters (in place) are first trained by Adam. No
    center ends on a training row. The expansion's `places` are left empty, for `locate` to fill.
    """
    data = data.sample(MOST_ROWS)
    x, source = _with_rows_between(data, kernel, min(_NEIGHBOURS[logits], max(9, len(data) // 16)))
    taught, weight = Data(x, teacher(x), ()), data.weights()[source]
    origin, unit = (0.0, 1.0) if logits else (taught.mean(), taught.spread())
    transfer = _TransferSet(x, (taught.y - origin) / unit, weight / weight.mean(), logits)
    if steps:
        centers = _descend(kernel, centers, transfer, steps, data.generator())
    centers = away_from_rows(centers, kernel.embed_all(without_copies(data).x), data.generator())
    coef = _solve_coef(*sent((kernel, centers, transfer), device_for(kernel))).cpu() * unit
    student = LearnedCenters(
        origin + coef[-1], kernel, centers, coef[:-1].contiguous(), free=True, places=x[:0].clone()
    )
    some = slice(None, None, 1 + len(x) // 512)
    own, theirs = (raw.softmax(1) if logits else raw for raw in (student(x[some]), taught.y[some]))
    if not own.isfinite().all():
        raise InputError(f"The {kernel.name} kernel is not finite on these rows. Scale them.")
    residual = ((own - theirs) / unit).norm() / ((theirs - theirs.mean(0)) / unit).norm().clamp(min=1e-9)
    return Solution(student, f"distilled into {len(centers):,} centers", float(residual), steps, linked=True)


def distilling_bytes(shape: Shape, n_centers: int, budget: int, *, moving: bool) -> int:
    """The transfer set, the normal equations and a batch's blocks. More than the `budget` is refused."""
    rows = min(shape.rows, MOST_ROWS)
    transfer = Shape(rows + _n_synthetic(rows), shape.width, shape.targets)
    blocks = 4 * min(transfer.rows, _ROWS_AT_ONCE) * n_centers
    if moving:
        blocks = _batch(n_centers) * (6 * n_centers + 24 * shape.width) + transfer.rows * n_centers
    if (needed := 2 * transfer.embedded_bytes() + 8 * (blocks + 4 * n_centers**2)) > budget:
        raise InputError(
            f"Distilling into {n_centers:,} centers needs {size_text(needed)}, but {size_text(budget)} is "
            f"allowed. {'Use fewer centers, or raise' if moving else 'Raise'} max_memory."
        )
    return needed


def _batch(n_centers: int) -> int:
    return max(768, 3 * n_centers)


def _n_synthetic(n_rows: int) -> int:
    return min(4 * n_rows, max(n_rows, 4_000))


@dataclass(frozen=True)
class _TransferSet:
    """Encoded rows, and the teacher's answers: logits, or else standardized outputs."""

    x: Tensor
    answers: Tensor
    weight: Tensor  # (n,)
    logits: bool

    def problem(self, features: Tensor, rows: Tensor | slice, coef: Tensor | None) -> Data:
        """The weighted least-squares problem for the next coefficients, on some rows' `features`.

        For logits it is a Newton step on the cross-entropy, from `coef` or else from the teacher.
        """
        targets, weight = self.answers[rows], self.weight[rows]
        if self.logits:
            wanted = targets.softmax(1)
            raw = (wanted + _LEAST_CHANCE).log() if coef is None else features @ coef
            chances = raw.softmax(1)
            # The classes share one Hessian bound, so one factorization serves all. Its floors limit the step.
            curvature = torch.maximum(2 * chances * (1 - chances), (chances - wanted).abs() / 2).amax(1)
            curvature += _FLOOR if coef is None else _LEAST_CHANCE
            targets = raw - raw.mean(1, keepdim=True) - (chances - wanted) / curvature[:, None]
            weight = weight * curvature
        return Data(features, targets, (), weight=weight)

    def solve(self, problems: Iterable[Data]) -> Tensor:
        """The ridge coefficients for all the `problems`, which are blocks of rows of one regression."""
        gram = moments = origin = self.answers.new_zeros(self.answers.shape[1])
        for k, each in enumerate(problems):
            sums = ridge_sums(torch.clone, each.x.shape[1], each, origin)
            gram, moments = (gram.add_(sums[0]), moments.add_(sums[1])) if k else sums
        gram.diagonal().add_(_RIDGE[self.logits] * (gram.diagonal() + gram.diagonal().median()) + 1e-300)
        return torch.cholesky_solve(moments[:, :-1], torch.linalg.cholesky_ex(gram)[0])


def _with_rows_between(data: Data, kernel: Kernel, n_neighbours: int) -> tuple[Tensor, Tensor]:
    """The encoded rows, then synthetic ones, each interpolated from a row toward a neighbour (as in SMOTE).

    A teacher has spikes at its training rows, and these sample it in between. Also returns the position of
    the row that each came from.
    """
    generator, n, count = data.generator(), len(data), _n_synthetic(len(data))
    near = neighbours(kernel.embed_all(data.x), 1 + n_neighbours)
    rows = torch.randperm(n, generator=generator)[torch.arange(count) % n]
    ranks = torch.randint(min(1, n - 1), near.shape[1], (count,), generator=generator)
    own, other = data.x[rows], data.x[near[rows, ranks]]
    share = 0.5 * torch.rand(count, 1, generator=generator, dtype=own.dtype)
    swapped = torch.where(torch.rand(own.shape, generator=generator) < share, other, own)
    few = [len(column[~column.isnan()].unique()) <= _FEW_VALUES for column in data.x[:4096].T]
    coded = torch.tensor([bool(feature.levels) for feature in data.features]) | torch.tensor(few)
    between = own.lerp(other, share)
    made = torch.where(coded | between.isnan(), swapped, between)
    return torch.cat([data.x, made]), torch.cat([torch.arange(n), rows])


def _descend(
    kernel: Kernel, start: Tensor, transfer: _TransferSet, steps: int, generator: torch.Generator
) -> Tensor:
    z, learned = kernel.embed_all(transfer.x), [p for p in kernel.parameters() if p.requires_grad]
    stride = spread_of(z)
    centers = (start / stride).requires_grad_()
    optimizer = Adam([centers, *learned], betas=(0.8, 0.95))
    dtype = torch.float32 if kernel.tags.float32 or isinstance(kernel, InContext) else torch.float64
    for step in range(steps):
        checkpoint()
        rows = torch.randperm(len(z), generator=generator)[: _batch(len(start))]
        with torch.enable_grad():
            batch = kernel.embed(transfer.x[rows]) if learned else z[rows]
            block = kernel(batch.to(dtype), (centers * stride).to(dtype))
        problem = transfer.problem(pad(block.detach().double(), (0, 1), value=1), rows, None)
        coef = transfer.solve([problem])
        # The coefficients are optimal, so the gradient through them is 0 (the envelope theorem).
        gradient = (problem.x @ coef - problem.y) * problem.weights()[:, None] / len(rows)
        block.backward((gradient @ coef[:-1].T).to(block.dtype))
        optimizer.step(_RATE * min((step + 1) / 4, (1 + math.cos(math.pi * step / steps)) / 2))
    return (centers * stride).detach()


def _solve_coef(kernel: Kernel, centers: Tensor, transfer: _TransferSet) -> Tensor:
    """The coefficients on the whole transfer set, with the intercept last."""
    blocks: Iterable[tuple[Tensor, slice]] = (
        (pad(kernel.block(kernel.embed_all(transfer.x[rows]), centers), (0, 1), value=1), rows)
        for rows in spans(len(transfer.x), _ROWS_AT_ONCE)
    )
    blocks = list(blocks) if transfer.logits else blocks  # Each Newton step reads them again.
    coef = transfer.solve(transfer.problem(*block, None) for block in blocks)
    for _ in range(_NEWTON_STEPS * transfer.logits):
        coef = transfer.solve([transfer.problem(*block, coef) for block in blocks])
    return coef
