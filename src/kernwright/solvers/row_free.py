"""Any solver's answer in a form that holds no training row."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.expansions import Expansion, KernelExpansion, LearnedCenters, TermExpansion, TreeExpansion
from kernwright.kernels.base import Kernel, device_for
from kernwright.kernels.text.joined import Joined
from kernwright.runtime.device import sent
from kernwright.solvers.anonymous import GROUP, group_means, with_neighbours_mixed
from kernwright.solvers.bank import locate
from kernwright.solvers.base import Shape, Solution, Solver
from kernwright.solvers.streaming import stream_ridge, streaming_bytes

_MOST_CENTERS = 2048
_MOST_ROWS = 16_384  # That the centers' coefficients are fitted on, beside as many made-up ones.


class RowFree(Solver):
    """Solves by `solver`, and then restates the answer without the rows.

    A leaf kernel's becomes a value in each leaf, and that of a kernel on texts or vectors a weight for each
    term, exactly. Any other is matched, by least squares, on centers that are each the mean of four rows.
    The status says so.
    """

    def __init__(self, solver: Solver) -> None:
        self.solver = solver
        vars(self).update(name=solver.name, penalized=solver.penalized, nests=solver.nests)

    @property
    def label(self) -> str:
        return f"{self.solver.label}, no rows"

    def check(self, kernel: Kernel) -> None:
        self.solver.check(kernel)
        if self.solver.penalized and not (
            kernel.spatial or kernel.name == "leaf" or isinstance(kernel, Joined)
        ):
            raise InputError(
                f"keep_rows=False needs centers that can lie between rows, which the {kernel.name} kernel "
                "lacks. Use another kernel, or compress the fitted model."
            )

    def memory(self, shape: Shape) -> int:
        rows = min(shape.rows, _MOST_ROWS)
        restating = streaming_bytes(replace(shape, rows=2 * rows), min(rows // GROUP, _MOST_CENTERS))
        return max(self.solver.memory(shape), restating + 24 * rows * shape.width)

    def solve(self, kernel: Kernel, data: Data, alpha: float) -> Solution:
        return _restated(self.solver.solve(kernel, data, alpha), data)

    def solve_nested(
        self, kernel: Kernel, data: Data, alpha: float, n_support: int
    ) -> tuple[Solution, Solution]:
        support, whole = self.solver.solve_nested(kernel, data, alpha, n_support)
        return _restated(support, data.take(slice(n_support))), _restated(whole, data)


def row_free(solver: Solver) -> Solver:
    """`solver`, wrapped if its answers may hold rows."""
    return RowFree(solver) if solver.penalized else solver


def _restated(solution: Solution, data: Data) -> Solution:
    expansion: Any = solution.expansion
    if not expansion.holds_rows():
        return solution
    if isinstance(kernel := expansion.kernel, Joined):
        terms = TermExpansion(
            expansion.intercept, kernel, kernel.slopes(expansion.embedded, expansion.dual_coef)
        )
        return replace(solution, expansion=terms, status=f"{solution.status}; kept as a weight for each term")
    if not expansion.kernel.spatial:
        return replace(solution, expansion=_in_leaves(expansion), status=f"{solution.status}; kept as trees")
    bank = _on_group_means(expansion, expansion.kernel, data.sample(_MOST_ROWS))
    return replace(
        solution, expansion=bank, status=f"{solution.status}; kept as {len(bank.centers):,} centers"
    )


def _in_leaves(expansion: KernelExpansion) -> TreeExpansion:
    """Each leaf's value is the sum of its rows' coefficients, over the number of trees."""
    forest = getattr(expansion.kernel, "compared_")  # noqa: B009 (a module's attributes are typed as tensors)
    (trees, width), coef = forest.value.shape, expansion.dual_coef
    values = coef.new_zeros(trees, width, coef.shape[1])
    for sums, leaves in zip(values, expansion.embedded.T, strict=True):
        sums.index_add_(0, leaves.long(), coef / trees)
    outputs = np.arange(coef.shape[1], dtype=np.int32)
    copies = forest.take(np.arange(trees).repeat(len(outputs)))  # A tree adds to one output only.
    value = values.transpose(1, 2).reshape(-1, width).contiguous().numpy()
    return TreeExpansion(expansion.intercept, replace(copies, value=value, output=np.tile(outputs, trees)))


def _on_group_means(teacher: Expansion, kernel: Kernel, data: Data) -> LearnedCenters:
    z, generator = kernel.embed_all(data.x), data.generator()
    chosen = torch.randperm(len(z), generator=generator)[: GROUP * _MOST_CENTERS]
    centers = group_means(z[chosen], generator)
    x, _ = with_neighbours_mixed(data, z, len(data))
    lessons = Data(x, teacher(x), data.features)
    size = kernel.block(z[:512], centers).square().mean(0).sqrt().clamp(min=1e-3 * _typical(kernel, centers))
    device = device_for(kernel)
    twin, points, unit = sent((kernel, centers, size), device)

    def features(x: Tensor) -> Tensor:
        return twin.block(twin.embed_all(x), points).div_(unit)

    # The ridge is only what keeps the normal equations solvable.
    [found] = stream_ridge(features, len(centers), lessons, 1e-10 * len(x), (len(x),), device)
    coef = found.coef / size[:, None]
    return LearnedCenters(
        found.intercept, kernel, centers, coef, free=True, places=locate(kernel, centers, data)
    )


@torch.no_grad()
def _typical(kernel: Kernel, centers: Tensor) -> float:
    return float(kernel.diagonal(centers).median()) or 1.0
