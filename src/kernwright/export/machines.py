"""A model's raw prediction in ONNX: each form of expansion, its calibration and its weight."""

from typing import Any

import numpy as np
from torch import Tensor

from kernwright.errors import InputError
from kernwright.expansions import CellExpansion, KernelExpansion, TreeExpansion
from kernwright.expansions.shards import ShardedCells
from kernwright.export.blocks import block, part_columns, squared_distances
from kernwright.export.embeddings import built_in, embed
from kernwright.export.graph import INT64, Value
from kernwright.export.trees import leaves
from kernwright.model import Calibration, Machine, Model

_BLENDED, _SHARPNESS = 3, 4.0  # As in `CellExpansion`.
_SOFTNESS = 0.004**0.5  # As in `Calibration`.
_HELD_IN_CELLS = 64  # Low, for large blocks: a cell's centers are embedded again for each block.


def raw_prediction(model: Model, x: Value) -> Value:
    """`Model.raw`, (n, t)."""
    return x.graph(
        "Sum", *(_calibrated(m.calibration, _output(m, x)) * float(m.weight) for m in model.machines)
    )


def _calibrated(calibration: Calibration, scores: Value) -> Value:
    raw = scores * float(calibration.slope)
    if calibration.bend:
        size = (scores / _SOFTNESS).then("Abs")  # Runtimes lack Asinh in float64.
        raw = raw + float(calibration.bend) * scores.then("Sign") * (
            size + (size * size + 1.0).then("Sqrt")
        ).then("Log")
    return raw if calibration.offset is None else raw + calibration.offset


def _output(machine: Machine, x: Value) -> Value:
    expansion, graph = machine.solution.expansion, x.graph
    width = len(expansion.intercept)
    if isinstance(expansion, TreeExpansion):
        total = graph.in_blocks(
            x, lambda rows: _boosted(expansion, rows), held=len(expansion.forest), width=width
        )
    elif isinstance(expansion, CellExpansion):
        total = graph.in_blocks(x, lambda rows: _blended(expansion, rows), held=_HELD_IN_CELLS, width=width)
    elif isinstance(expansion, KernelExpansion):
        total = _summed(expansion.kernel, expansion.embedded, expansion.dual_coef, x)
    elif isinstance(expansion, ShardedCells):
        raise InputError(
            "This model's cells are sharded on disk, and are too many for one ONNX file. "
            "Fit with the 'nystrom' or 'centers' solver."
        )
    else:
        raise InputError(
            f"The {machine.solver.name} solver (of {machine.name}) cannot be exported to ONNX. "
            "Fit with another, such as 'nystrom' or 'centers'."
        )
    return total + expansion.intercept


def _boosted(expansion: TreeExpansion, x: Value) -> Value:
    forest = expansion.forest
    slots = leaves(forest, x) + np.arange(len(forest)) * forest.value.shape[1]
    return (
        x.graph.constant(forest.value.ravel()).take(slots, 0)
        @ np.eye(len(expansion.intercept))[forest.output]
    )


def _summed(kernel: Any, centers: Tensor, coef: Tensor, x: Value) -> Value:
    """`kernel.bind(centers, coef)` of encoded rows. Some kernels sum over their centers ahead."""
    graph, width = x.graph, coef.shape[1]
    match built_in(kernel):
        case "sum" | "mixture":
            parts = zip(kernel.parts(), part_columns(kernel), kernel.coefficients(), strict=True)
            return graph(
                "Sum", *(_summed(part, centers[:, own], weight * coef, x) for part, own, weight in parts)
            )
        case "additive":
            return graph.in_blocks(
                x, lambda rows: embed(kernel, rows) @ (centers.T @ coef), held=centers.shape[1], width=width
            )
        case "leaf":
            trees, starts = centers.shape[1], np.arange(centers.shape[1]) * kernel.max_leaves
            values = np.zeros((trees * kernel.max_leaves, width))
            for start, reached in zip(starts, centers.long().numpy().T, strict=True):
                np.add.at(values, start + reached, coef.numpy() / trees)
            table = graph.constant(values)
            return graph.in_blocks(
                x,
                lambda rows: table.take(leaves(kernel.compared_, rows) + starts, 0).sum(),
                held=trees * width,
                width=width,
            )
    held = len(centers) * (centers.shape[1] if kernel.grows_trees else 1)
    stored = graph.constant(centers.double())
    return graph.in_blocks(
        x, lambda rows: block(kernel, embed(kernel, rows), stored) @ coef, held=held, width=width
    )


def _blended(expansion: CellExpansion, x: Value) -> Value:
    """Each cell in use adds its share to the rows that are routed to it."""
    graph, kernel = x.graph, expansion.kernel
    z = embed(kernel, x)
    cells, shares = _route(expansion, z)
    used, bounds = cells.then("Unique"), graph.constant(expansion.bounds.long())

    def visit(turn: Value, total: Value) -> Value:
        cell = used.take(turn.with_axis(0), 0)
        pairs = cells.then("Equal", cell).then("NonZero").then("Transpose")  # (visits, 2): row, then rank.
        run = bounds.take(cell, 0), bounds.take(cell + 1, 0), [0]
        members = graph("Slice", expansion.members.long(), *run)
        centers = embed(kernel, graph.constant(expansion.centers).take(members, 0))
        values = block(kernel, z.take(pairs.take(0), 0), centers) @ graph(
            "Slice", expansion.dual_coef.double(), *run
        )
        terms = values * shares.then("GatherND", pairs).with_axis()
        return total.then("ScatterND", pairs.take([0]), terms, reduction="add")

    return graph.loop(used.rows(), graph.zeros(x.rows(), len(expansion.intercept)), visit)


def _route(expansion: CellExpansion, z: Value) -> tuple[Value, Value]:
    graph, count = z.graph, min(_BLENDED + 1, len(expansion.centroids))
    distances = squared_distances(z, graph.constant(expansion.centroids.double())).then("Max", 1e-30)
    near, cells = graph.several(2, "TopK", distances, [count], largest=0)
    pull = (near.take([0]) / near) ** _SHARPNESS
    if count > _BLENDED:
        pull, cells = (
            pull.take(np.arange(_BLENDED)) - pull.take([_BLENDED]) + 1e-12,
            cells.take(np.arange(_BLENDED)),
        )
    return cells.to(INT64), pull / pull.sum(keep=True)
