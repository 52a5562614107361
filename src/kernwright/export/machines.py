"""Machines in ONNX. They are traced, except for what computes outside PyTorch: trees, words and cells."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from kernwright.errors import InputError
from kernwright.expansions import CellExpansion, KernelExpansion, LearnedCenters, TreeExpansion
from kernwright.expansions.cells import route
from kernwright.expansions.naive import LastSeason
from kernwright.expansions.shards import ShardedCells
from kernwright.expansions.terms import TermExpansion
from kernwright.export import words
from kernwright.export.graph import INT64, Value
from kernwright.export.tracing import in_blocks, stored, traced, value_of
from kernwright.export.trees import leaves
from kernwright.kernels import Kernel, Leaf, Sum, Words
from kernwright.kernels.base import within
from kernwright.kernels.gram import Gram, LinearGram
from kernwright.model import Machine
from kernwright.trees.forest import Forest

K = TypeVar("K", bound=Kernel)


def output(machine: Machine, x: Tensor) -> Tensor:
    """The machine's own raw prediction, (n, t)."""
    expansion = machine.expansion
    if isinstance(expansion, ShardedCells):
        raise InputError(
            "This model's cells are sharded on disk, and are too many for one ONNX file. "
            "Fit with the 'nystrom' or 'centers' solver."
        )
    if type(expansion) not in _SUMS:
        raise InputError(
            f"The {machine.solver.name} solver (of {machine.name}) cannot be exported to ONNX. "
            "Fit with another, such as 'nystrom' or 'centers'."
        )
    for kernel in within(expansion.kernel) if hasattr(expansion, "kernel") else ():
        _require_built_in(kernel)
    return machine.calibration(_SUMS[type(expansion)](expansion, x) + expansion.intercept)


def _require_built_in(kernel: Kernel) -> None:
    if kernel.tags.reads and type(kernel) is not Words:
        raise InputError(
            f"The {kernel.name} kernel cannot be exported to ONNX. It {kernel.remark()}: fit again with "
            "each in categorical or in ignore."
        )
    if not type(kernel).__module__.startswith("kernwright."):
        raise InputError(
            f"The kernel {type(kernel).__name__} cannot be exported to ONNX. Fit with a built-in kernel."
        )


def traceable(kernel: K) -> K:
    """A copy for traced rows, in which the methods that compute outside PyTorch are replaced."""
    twin = copy.deepcopy(kernel)
    for part in within(twin):
        if isinstance(part, Leaf):
            vars(part)["embed"] = partial(leaves, part.compared_)
            vars(part)["forward"] = lambda a, b: (a[:, None] == b).double().mean(2)
        elif isinstance(part, Words):
            vars(part)["_split"] = partial(words.split, part)
    return twin


def held_by(kernel: Kernel, centers: Tensor) -> int:
    """About how many values a block against the traced, embedded `centers` holds for each row."""
    if isinstance(kernel, Words):
        entries = [vectors.nnz for _, vectors in words.vocabularies(kernel, value_of(centers).graph)]
        return max([len(centers), *entries])
    return len(centers) * (centers.shape[1] if kernel.tags.grows_trees else 4)


def centers_of(expansion: KernelExpansion, x: Tensor) -> Tensor:
    """The embedded centers. Rows are stored as they are, which is far smaller, and embedded on loading."""
    centers = stored(value_of(x).graph, expansion.centers)
    return centers if expansion.free else traceable(expansion.kernel).embed(centers)


def _centers(expansion: KernelExpansion, x: Tensor) -> Tensor:
    """K(x, centers) @ coef. A kernel that is linear in its terms needs no center in the file."""
    kernel, coef = expansion.kernel, expansion.dual_coef
    if isinstance(kernel, Sum) and not expansion.free:
        terms = zip(kernel.parts(), kernel.coefficients(), strict=True)
        parts = [replace(expansion, kernel=part, dual_coef=weight * coef) for part, weight in terms]
        return torch.stack([_centers(part, x) for part in parts]).sum(0)
    if isinstance(kernel, Leaf):
        values = kernel.incidence(expansion.embedded).T @ coef.numpy() / len(kernel.compared_)
        table = torch.from_numpy(values).unflatten(0, (-1, kernel.max_leaves))
        return _over_trees(kernel.compared_, table, x, lambda found: found.sum(1), coef.shape[1])
    if isinstance(kernel, Words) and not kernel.products_:
        return _terms(TermExpansion(expansion.intercept, kernel, kernel.slopes(expansion.embedded, coef)), x)
    if isinstance(gram := Gram.of(kernel, expansion.embedded), LinearGram):
        return gram.times(coef)(kernel.embed(x))
    kernel, centers = traceable(kernel), centers_of(expansion, x)

    def summed(rows: Tensor) -> Tensor:
        if kernel.tags.grows_trees or kernel.tags.reads:
            return kernel(kernel.embed(rows), centers) @ coef
        return Gram.of(kernel, centers).times(stored(value_of(x).graph, coef))(kernel.embed(rows))

    return in_blocks(x, summed, held=held_by(kernel, centers), width=coef.shape[1])


def _terms(expansion: TermExpansion, x: Tensor) -> Tensor:
    return replace(expansion, kernel=traceable(expansion.kernel))._sum(x)


def _boosted(expansion: TreeExpansion, x: Tensor) -> Tensor:
    forest, width = expansion.forest, len(expansion.intercept)
    outputs = torch.eye(width, dtype=torch.float64)[forest.output]
    return _over_trees(forest, torch.from_numpy(forest.value), x, lambda found: found @ outputs, width)


def _over_trees(
    forest: Forest, table: Tensor, x: Tensor, total: Callable[[Tensor], Tensor], width: int
) -> Tensor:
    """The `total`, (n, width), of the entries of `table` (trees, leaves, ...) that each row reaches."""
    flat, starts = table.flatten(0, 1), torch.arange(len(table)) * table.shape[1]

    def summed(rows: Tensor) -> Tensor:
        return total(flat[(leaves(forest, rows) + starts).long()])

    return in_blocks(x, summed, held=table[:, 0].numel(), width=width)


def _cells(expansion: CellExpansion, x: Tensor) -> Tensor:
    """Each cell in use adds its share to the rows that are routed to it."""
    graph, kernel, width = value_of(x).graph, expansion.kernel, len(expansion.intercept)
    z = kernel.embed(x)
    cells, shares = map(value_of, route(kernel, expansion.centroids, x))
    used, bounds = cells.then("Unique"), graph.constant(expansion.bounds.long())

    def visit(turn: Value, total: Value) -> Value:
        cell = used.take(turn.with_axis(0), 0)
        pairs = cells.then("Equal", cell).then("NonZero").then("Transpose")  # (visits, 2): row, then rank.
        run = bounds.take(cell.to(INT64), 0), bounds.take(cell.to(INT64).then("Add", 1), 0), [0]
        members = graph.constant(expansion.centers).take(graph("Slice", expansion.members.long(), *run), 0)
        visitors = traced(value_of(z).take(pairs.take(0), 0), z.shape[1])
        values = value_of(kernel(visitors, kernel.embed(traced(members, x.shape[1]))))
        terms = values.then("MatMul", graph("Slice", expansion.dual_coef.double(), *run))
        terms = terms.then("Mul", shares.then("GatherND", pairs).with_axis())
        return total.then("ScatterND", pairs.take([0]), terms, reduction="add")

    return traced(graph.loop(used.rows(), value_of(x.new_zeros(len(x), width)), visit), width)


#: For each form of expansion, the sum of its terms.
_SUMS: dict[type, Callable[[Any, Tensor], Tensor]] = {
    KernelExpansion: _centers,
    LearnedCenters: _centers,
    TermExpansion: _terms,
    TreeExpansion: _boosted,
    CellExpansion: _cells,
    LastSeason: LastSeason._sum,
}
