"""The capacity map's axes: ways to give a kernel more freedom, some costly and some nearly free."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from kernwright.errors import InputError
from kernwright.kernels import Bank, Data, Kernel, Leaf, Spectral, Yat
from kernwright.selection.credit import count_parameters
from kernwright.solvers import Centers, Solution, Solver


@dataclass(frozen=True)
class Axis:
    """A kernel for each value of a capacity parameter, and optionally a solver to replace the exact one."""

    values: tuple[int, ...]
    kernel: Callable[[Any], Kernel]
    solver: Callable[[Any], Solver] | None = None


AXES = {
    "depth": Axis(
        (1, 2, 3, 4, 6),
        lambda depth: Leaf(150, max_depth=depth, max_leaves=64, learning_rate=0.1, min_rows=1),
    ),
    "banks": Axis((2, 4, 8, 16, 32), Bank),
    "free_frequencies": Axis((16, 64, 256, 1024), lambda count: Spectral(count, free=True)),
    "density_frequencies": Axis((16, 64, 256, 1024), Spectral),
    "centers": Axis((4, 16, 64, 256), lambda _: Yat(), Centers),
}


def require_axis(name: Any) -> Axis:
    """The axis of this name."""
    if not isinstance(name, str) or name not in AXES:
        raise InputError(f"Unknown capacity axis {name!r}. Use one of: {', '.join(AXES)}.")
    return AXES[name]


def capacity_point(kernel: Kernel, solution: Solution, support: Data, query: Data) -> dict[str, float]:
    """A line of the capacity map. Centers count as parameters only when they are learned."""
    fitted = solution.expansion
    parameters = count_parameters(kernel, support) + fitted.count_free()

    def error(rows: Data) -> float:
        guess = fitted(rows.x).softmax(1) if solution.linked and rows.labels is not None else fitted(rows.x)
        return float(torch.sqrt(rows.weights() @ (guess - rows.y).square().mean(1) / rows.weights().sum()))

    inside, outside = error(support), error(query)
    return {
        "parameters": parameters,
        "support_error": inside,
        "query_error": outside,
        "gap": outside - inside,
    }
