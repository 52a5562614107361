"""Choosing a solver, and refusing one that cannot fit in memory."""

from bisect import bisect_right
from dataclasses import replace

from kernwright.errors import InputError
from kernwright.kernels.base import Kernel
from kernwright.runtime.memory import size_text
from kernwright.solvers.base import SOLVERS, Shape, Solver
from kernwright.solvers.cells import Cells
from kernwright.solvers.centers import Centers
from kernwright.solvers.cholesky import Cholesky
from kernwright.solvers.conjugate_gradient import ConjugateGradient
from kernwright.solvers.primal import Primal

EXACT_UP_TO = 12_000
_LINEAR_FROM = 6_000  # Rows, for a kernel on texts or vectors.
_LARGEST_CELL, _USUAL_CELL = 2048, 1024
_SHRINKING_FROM = 25_000  # Rows.


def choose(kernel: Kernel, shape: Shape, budget: int, *, cells: bool = True) -> tuple[Solver, str]:
    """The solver for `solver="auto"`, and why.

    Cholesky up to 12,000 rows, if it fits in memory. Past that, cells: of 2,048 rows at first, falling to
    1,024 by 100,000 rows, or smaller ones if memory is short. Conjugate gradients serve a kernel without
    distances, and the leaf kernel at any size, since its products cost only rows × trees. If `cells` is
    false, learned centers take their place.
    """
    if suits(Primal(), kernel):
        return Primal(), f"it suits the {kernel.name} kernel at any size"
    if kernel.tags.grows_trees:
        return ConjugateGradient(tol=1e-2), "products with the leaf kernel are cheap"
    if getattr(kernel, "products", None) is False and shape.rows > _LINEAR_FROM:
        return ConjugateGradient(tol=1e-3, max_iter=2_000, rank=0), "the kernel is linear in its terms"
    exact = Cholesky().memory(shape)
    if shape.rows <= EXACT_UP_TO and exact <= budget:
        return Cholesky(), f"an exact solve of {shape.rows:,} rows is quick, and takes {size_text(exact)}"
    why = f"an exact solve of {shape.rows:,} rows would " + (
        "be slow" if exact <= budget else f"take {size_text(exact)} of the {size_text(budget)} allowed"
    )
    if not kernel.spatial:
        return ConjugateGradient(), f"{why}, and the kernel has no distances for cells"
    if not cells:
        return Centers(), why
    # Larger cells gain little on a large table, and cost twice as much for each row.
    wanted = 128 * round(_LARGEST_CELL * min(1, _SHRINKING_FROM / shape.rows) ** 0.5 / 128)
    sizes = (max(wanted, _USUAL_CELL), _USUAL_CELL, 512, 256)
    return next((Cells(size) for size in sizes if Cells(size).memory(shape) <= budget), Cells(sizes[-1])), why


def require_room(solver: Solver, kernel: Kernel, shape: Shape, budget: int) -> None:
    """Refuse a solve that needs more than `budget` bytes, and say what would fit."""
    if (needed := solver.memory(shape)) <= budget:
        return
    rows = bisect_right(range(1, shape.rows), budget, key=lambda n: solver.memory(replace(shape, rows=n)))
    others = [
        name
        for name, kind in SOLVERS.items()
        if not kind.links and suits(kind(), kernel) and kind().memory(shape) <= budget
    ]
    ways = (
        f"Use solver={' or '.join(map(repr, others))}, or raise max_memory."
        if others
        else "Raise max_memory."
    )
    raise InputError(
        f"The {solver.label} solver needs {size_text(needed)} for the {kernel.name} kernel on "
        f"{shape.rows:,} rows, but {size_text(budget)} is allowed, enough for {rows:,} rows. {ways}"
    )


def suits(solver: Solver, kernel: Kernel) -> bool:
    """Whether `kernel` offers what `solver` needs."""
    try:
        solver.check(kernel)
    except InputError:
        return False
    return True
