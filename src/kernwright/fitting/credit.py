"""What one kernel claims on the rows that built it, what it earns on others, and whether it memorizes."""

import math
from typing import Any

import torch
from torch import Tensor

from kernwright.errors import KernwrightWarning
from kernwright.fitting.risk import Problem
from kernwright.kernels import Data, Kernel

_STANDARD_ERRORS = 2


class LeakWarning(KernwrightWarning):
    """A kernel is being scored on labels that built it, so the score flatters it."""


def in_sample_leak(*names: object) -> str:
    """Why an in-sample estimate over-credits the kernels of these names."""
    subject = f"{names[0]} kernel was" if len(names) == 1 else f"kernels {', '.join(map(str, names))} were"
    return (
        f"The {subject} built from the very labels being scored. SURE, GCV and leave-one-out take "
        "a kernel as fixed, so they cannot see what building it spent on the noise, and come out too low."
    )


def credit(kernel: Kernel, alpha: float, support: Data, query: Data) -> dict[str, Any]:
    """A line of a study's ledger. O(n³) in the support rows."""
    problem = Problem.of(kernel, support, query)
    inverse = torch.cholesky_inverse(problem.factor(alpha))
    coef = inverse @ problem.y
    inside, outside, left_out = (
        miss.square().mean(1)
        for miss in (alpha * coef, problem.y_query - problem.cross @ coef, _left_out(inverse, coef, support))
    )
    on_support, _ = _r_squared(inside, problem.y, support)
    on_query, query_se = _r_squared(outside, problem.y_query, query)
    excess = float(outside.mean() - left_out.mean())
    doubt = math.hypot(standard_error(outside, query.groups), standard_error(left_out, support.groups))
    from_labels = kernel.built_on_ is not None
    return {
        "support": on_support,
        "query": on_query,
        "query_se": query_se,
        "gap": on_support - on_query,
        "error": float(outside.mean().sqrt()),
        "left_out": float(left_out.mean().sqrt()),
        "alpha": alpha,
        "df": len(support) - alpha * float(inverse.trace()),
        "parameters": kernel.count_parameters(kernel.embed_all(support.x)),
        "from_labels": from_labels,
        # A kernel that never saw a label has none to memorize: an excess is then chance, or drift.
        "memorizing": from_labels and excess > _STANDARD_ERRORS * doubt,
        "note": kernel.remark(),
    }


def _left_out(inverse: Tensor, coef: Tensor, rows: Data) -> Tensor:
    """Each row's residual when it is left out of the solve, with the rest of its group, (n, t)."""
    if rows.groups is None:
        return coef / inverse.diagonal()[:, None]
    return torch.linalg.solve(inverse * (rows.groups[:, None] == rows.groups), coef)


def standard_error(values: Tensor, groups: Tensor | None) -> float:
    """Of the mean of `values`. Rows of one group count as one observation."""
    influence = (values - values.mean()) / len(values)
    if groups is not None:
        influence = groups.unique(return_inverse=True)[1].bincount(influence)
    count = len(influence)
    return float((influence.square().sum() * count / (count - 1)).sqrt()) if count > 1 else math.nan


def _r_squared(errors: Tensor, centred: Tensor, rows: Data) -> tuple[float, float]:
    """R² against the support rows' mean, and its standard error."""
    base = centred.square().mean(1)
    if not base.mean() > 0:
        return 0.0, 0.0  # A constant target leaves nothing to explain.
    ratio = errors.mean() / base.mean()
    return float(1 - ratio), standard_error((errors - ratio * base) / base.mean(), rows.groups)
