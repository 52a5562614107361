"""One kernel's errors on support and query rows: its line of the ledger, and its point on a capacity map."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kernwright.errors import InputError, KernwrightWarning
from kernwright.fit.risk import Problem
from kernwright.kernels import Bank, Data, Kernel, Leaf, Spectral, Yat
from kernwright.kernels.base import within
from kernwright.kernels.composite import Composite
from kernwright.kernels.labels import built_on
from kernwright.linalg.leave_one_out import LeaveOut
from kernwright.losses import SquaredError
from kernwright.losses.base import standard_error
from kernwright.model.ledger import Scorer
from kernwright.solvers import Solver

_STANDARD_ERRORS = 2

#: The kernel at each value of a capacity parameter, and the values that are mapped by default.
Axis = tuple[Callable[[int], Kernel], tuple[int, ...]]
_TREES: dict[str, Any] = {"max_leaves": 64, "learning_rate": 0.1, "min_rows": 1}
_AXES: dict[str, Axis] = {
    "depth": (lambda depth: Leaf(150, max_depth=depth, **_TREES), (1, 2, 3, 4, 6)),
    "banks": (Bank, (2, 4, 8, 16, 32)),
    "free_frequencies": (lambda count: Spectral(count, free=True), (16, 64, 256, 1024)),
    "density_frequencies": (Spectral, (16, 64, 256, 1024)),
    "centers": (lambda _: Yat(), (4, 16, 64, 256)),  # The solver varies here.
}


class LeakWarning(KernwrightWarning):
    """A kernel is being scored on labels that it was learned from, so the score is optimistic."""


def credit(kernel: Kernel, alpha: float, support: Data, query: Data) -> dict[str, Any]:
    """A line of a study's ledger. O(n³) in the support rows."""
    problem = Problem.of(kernel, support, query)
    inverse = torch.cholesky_inverse(problem.factor(alpha))
    coef = inverse @ problem.y
    residuals = (alpha * coef, problem.y_query - problem.cross @ coef)  # Each is scaled by its row's weight.
    fitted, predicted = (
        rows.y - residual * (rows.weights().mean() / rows.weights()).sqrt()[:, None]
        for rows, residual in zip((support, query), residuals, strict=True)
    )
    scorer = Scorer(SquaredError(torch.ones_like(support.mean())), [support.mean()], [support], [query])
    line = scorer.entry(kernel.name, fitted, predicted)
    outside = residuals[1].square().mean(1)
    left_out = LeaveOut(inverse, coef, support.groups).residuals.square().mean(1)
    excess = float(outside.mean() - left_out.mean())
    se = math.hypot(mean_error(outside, query), mean_error(left_out, support))
    from_labels = built_on(kernel) is not None
    return {
        "support": line.support,
        "query": line.query,
        "query_se": line.query_se,
        "gap": line.support - line.query,
        "error": line.error,
        "left_out": float(left_out.mean().sqrt()),
        "alpha": alpha,
        "df": len(support) - alpha * float(inverse.trace()),
        "parameters": count_parameters(kernel, support),
        "from_labels": from_labels,
        # A kernel that never saw a label has none to memorize: an excess is then chance, or drift.
        "memorizing": from_labels and excess > _STANDARD_ERRORS * se,
        "note": kernel.remark(),
    }


def require_axis(name: Any) -> Axis:
    """The capacity map's axis of this name."""
    if not isinstance(name, str) or name not in _AXES:
        raise InputError(f"Unknown capacity axis {name!r}. Use one of: {', '.join(_AXES)}.")
    return _AXES[name]


def capacity_point(
    kernel: Kernel, solver: Solver, alpha: float, support: Data, query: Data
) -> dict[str, float]:
    """A line of the capacity map. Centers count as parameters only when they are learned."""
    solver.check(kernel)
    solution = solver.solve(kernel, support, alpha)
    count = count_parameters(kernel, support) + solution.expansion.count_free()

    def error(rows: Data) -> float:
        guess = solution.expansion(rows.x)
        guess = guess.softmax(1) if solution.linked and rows.labels is not None else guess
        return SquaredError(rows.spread()).error(guess, rows.y, rows.weights())

    inside, outside = error(support), error(query)
    return {"parameters": count, "support_error": inside, "query_error": outside, "gap": outside - inside}


def mean_error(values: Tensor, rows: Data) -> float:
    """The standard error of the mean of `values`, one for each of the `rows`."""
    return standard_error((values - values.mean()) / len(values), rows)


def count_parameters(kernel: Kernel, support: Data) -> int:
    """The number of parameters fitted to the labels: those learned, plus the leaves that the rows reach."""
    count = sum(parameter.numel() for parameter in kernel.parameters() if parameter.requires_grad)
    count += sum(getattr(part, "n_learned_", 0) for part in within(kernel))
    return count + _leaves(kernel, kernel.embed_all(support.x))


def _leaves(kernel: Kernel, z: Tensor) -> int:
    if isinstance(kernel, Composite):
        return sum(map(_leaves, kernel.parts(), kernel.split(z)))
    return sum(len(tree.unique()) for tree in z.T) if kernel.tags.grows_trees else 0
