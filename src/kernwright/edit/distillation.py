"""Teaching a few free centers to answer as a larger model does.

Neighbouring centers have nearly the same kernel values, so descent on their coefficients crawls. A teacher
has no noise to overfit, and so each step here solves for the coefficients, and descends only on the rest.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.expansions import LearnedCenters
from kernwright.kernels.base import Kernel
from kernwright.linalg.tiles import spans
from kernwright.runtime.adam import Adam
from kernwright.runtime.threads import checkpoint
from kernwright.solvers.anonymous import blurred, with_neighbours_mixed
from kernwright.solvers.bank import locate
from kernwright.solvers.base import Shape, Solution
from kernwright.solvers.descent import starting_centers

_MOST_ROWS = 20_000
_MADE_UP_PER_ROW, _MOST_MADE_UP = 8, 16_000
_FEWEST_STEPS, _MOST_STEPS, _CENTER_STEPS = 30, 300, 40_000  # More centers need less moving.
_RATE = 0.15
# A classifier is surest at its own rows. Farther lessons, and more ridge, keep that from the student.
_NEIGHBOURS = {False: 9, True: 60}
_RIDGE = {False: 1e-8, True: 1e-5}  # Of the features' mean square.
_LEAST_CHANCE = 1e-3
_FLOOR = 0.03  # The weight of a row that the teacher is sure of.
_NEWTON_STEPS = 4


def distilling_bytes(shape: Shape, n_centers: int) -> int:
    """The lessons, a batch's blocks with their gradients, and the normal equations."""
    rows, m = min(shape.rows, _MOST_ROWS), min(n_centers, shape.rows)
    lessons = Shape(rows + min(_MADE_UP_PER_ROW * rows, _MOST_MADE_UP), shape.width, shape.targets)
    return lessons.embedded_bytes() + 8 * (_batch(m) * (6 * m + 24 * shape.width) + 3 * m * m)


def _batch(n_centers: int) -> int:
    return max(1024, 5 * n_centers)


@dataclass(frozen=True)
class _Lessons:
    """Rows, and the teacher's answers: logits, or else standardized raw predictions."""

    x: Tensor
    answers: Tensor
    weight: Tensor  # (n, 1)
    classes: bool

    def least_squares(self, features: Tensor, rows: Tensor, coef: Tensor | None) -> tuple[Tensor, Tensor]:
        """Targets (b, t) and weights (b, 1) for the next coefficients.

        For classes they make a Newton step on the cross-entropy, from `coef` or else from the teacher.
        """
        answers, weight = self.answers[rows], self.weight[rows]
        if not self.classes:
            return answers, weight
        wanted = answers.softmax(1)
        raw = (wanted + _LEAST_CHANCE).log() if coef is None else features @ coef
        chances = raw.softmax(1)
        # The classes share one curvature, so one factor serves them all. Its floors bound the step.
        bend = torch.maximum(2 * chances * (1 - chances), (chances - wanted).abs() / 2).amax(1, keepdim=True)
        bend += _FLOOR if coef is None else _LEAST_CHANCE
        return raw - raw.mean(1, keepdim=True) - (chances - wanted) / bend, weight * bend


def distil(teacher: Callable[[Tensor], Tensor], kernel: Kernel, data: Data, n_centers: int) -> Solution:
    """A bank whose outputs match the `teacher`'s raw predictions on `data`'s rows, and between them.

    `kernel` is unprepared, and what it leaves open is learned along with the centers.
    """
    data = data.sample(_MOST_ROWS)
    kernel.double().prepare(blurred(data))
    z, generator = kernel.embed_all(data.x), data.generator()
    neighbours = min(_NEIGHBOURS[data.labels is not None], max(9, len(data) // 16))
    x, source = with_neighbours_mixed(data, z, min(_MADE_UP_PER_ROW * len(data), _MOST_MADE_UP), neighbours)
    told, weight = Data(x, teacher(x), data.features), data.weights()[source, None]
    if data.labels is None:
        origin, unit = told.mean(), told.spread()
        lessons = _Lessons(x, (told.y - origin) / unit, weight / weight.mean(), classes=False)
    else:
        origin, unit = torch.zeros_like(told.mean()), torch.ones_like(told.mean())
        lessons = _Lessons(x, told.y, weight / weight.mean(), classes=True)
    centers, stride = starting_centers(z, n_centers, generator)
    steps = min(max(_FEWEST_STEPS, _CENTER_STEPS // len(centers)), _MOST_STEPS, 20 + len(data) // 2)
    centers = _move(kernel, centers, stride, lessons, steps, generator)
    coef = _read_out(kernel, centers, lessons) * unit
    bank = LearnedCenters(
        origin + coef[-1],
        kernel,
        centers,
        coef[:-1].contiguous(),
        free=True,
        places=locate(kernel, centers, data),
    )
    some = slice(None, None, 1 + len(x) // 2048)
    own, theirs = (raw.softmax(1) if lessons.classes else raw for raw in (bank(x[some]), told.y[some]))
    if not own.isfinite().all():
        raise InputError(f"The {kernel.name} kernel is not finite on these rows. Scale them.")
    residual = float(
        ((own - theirs) / unit).norm() / ((theirs - theirs.mean(0)) / unit).norm().clamp(min=1e-9)
    )
    return Solution(bank, f"distilled into {len(centers):,} centers", residual, steps, linked=True)


def _move(
    kernel: Kernel, start: Tensor, stride: Tensor, lessons: _Lessons, steps: int, generator: torch.Generator
) -> Tensor:
    """The centers after descent. The kernel learns in place."""
    centers = (start / stride).requires_grad_()
    optimizer = Adam([centers, *(p for p in kernel.parameters() if p.requires_grad)], betas=(0.8, 0.95))
    dtype = torch.float32 if kernel.tags.float32 else torch.float64
    for step in range(steps):
        checkpoint()
        rows = torch.randperm(len(lessons.x), generator=generator)[: _batch(len(start))]
        with torch.enable_grad():
            block = kernel(kernel.embed(lessons.x[rows]).to(dtype), (centers * stride).to(dtype))
        features = _with_ones(block.detach())
        targets, weight = lessons.least_squares(features, rows, None)
        coef = _solve(*_equations(features, targets, weight), lessons)
        # The coefficients are at their best, so their own change adds nothing to the gradient.
        slope = (features @ coef - targets) * weight / len(rows)
        block.backward((slope @ coef[:-1].T).to(block.dtype))
        optimizer.step(_RATE * min((step + 1) / 5, (1 + math.cos(math.pi * step / steps)) / 2))
    return (centers * stride).detach()


def _read_out(kernel: Kernel, centers: Tensor, lessons: _Lessons) -> Tensor:
    """The coefficients on all the lessons, with the intercept last."""
    z, positions = kernel.embed_all(lessons.x), torch.arange(len(lessons.x))

    def step(coef: Tensor | None) -> Tensor:
        gram, moments = (
            z.new_zeros(len(centers) + 1, width) for width in (len(centers) + 1, lessons.answers.shape[1])
        )
        for rows in spans(len(z), 2048):
            features = _with_ones(kernel.block(z[rows], centers))
            part = _equations(features, *lessons.least_squares(features, positions[rows], coef))
            gram, moments = gram.add_(part[0]), moments.add_(part[1])
        return _solve(gram, moments, lessons)

    coef = step(None)
    for _ in range(_NEWTON_STEPS * lessons.classes):
        coef = step(coef)
    return coef


def _with_ones(block: Tensor) -> Tensor:
    return torch.cat([block, block.new_ones(len(block), 1, dtype=torch.float64)], 1)


def _equations(features: Tensor, targets: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    weighted = (features * weight).T
    return weighted @ features, weighted @ targets


def _solve(gram: Tensor, moments: Tensor, lessons: _Lessons) -> Tensor:
    ridge = _RIDGE[lessons.classes] * (gram.diagonal() + gram.diagonal().median()) + 1e-300
    return torch.cholesky_solve(moments, torch.linalg.cholesky_ex(gram + ridge.diag())[0])
