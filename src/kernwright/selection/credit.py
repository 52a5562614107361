"""One kernel's in-sample, leave-one-out and held-out errors, and whether it memorizes its labels."""

import math
from typing import Any

import torch
from torch import Tensor

from kernwright.errors import KernwrightWarning
from kernwright.fit.risk import Problem
from kernwright.kernels import Data, Kernel
from kernwright.kernels.base import within
from kernwright.kernels.combined.base import Composite
from kernwright.kernels.labels import built_on
from kernwright.losses import SquaredError
from kernwright.losses.base import standard_error
from kernwright.model.ledger import Scorer

_STANDARD_ERRORS = 2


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
    outside, left_out = residuals[1].square().mean(1), _left_out(inverse, coef, support).square().mean(1)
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


def _left_out(inverse: Tensor, coef: Tensor, rows: Data) -> Tensor:
    """Each row's residual when it is left out of the solve, with the rest of its group, (n, t)."""
    if rows.groups is None:
        return coef / inverse.diagonal()[:, None]
    return torch.linalg.solve(inverse * (rows.groups[:, None] == rows.groups), coef)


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
