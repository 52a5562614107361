"""A model's raw prediction in ONNX: each form of expansion, its calibration and its weight."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kernwright.errors import InputError
from kernwright.expansions import CellExpansion, KernelExpansion, LearnedCenters, TreeExpansion
from kernwright.expansions.cells import BLENDED, SHARPNESS
from kernwright.expansions.naive import LastSeason
from kernwright.expansions.shards import ShardedCells
from kernwright.expansions.terms import TermExpansion
from kernwright.export import words
from kernwright.export.formulas import squared_distances
from kernwright.export.graph import INT64, ML, Graph, Value
from kernwright.export.kernels import Centers, block, embed, summed
from kernwright.export.trees import leaves
from kernwright.losses.calibration import SOFTNESS
from kernwright.model import Calibration, Machine, Model
from kernwright.model.edges import LEAD, REACH, Edges

_HELD_IN_CELLS = 64  # Low, for large blocks: a cell's centers are embedded again for each block.


def members_and_raw(model: Model, x: Value) -> tuple[list[Value], Value]:
    """Each machine's raw prediction, and `Model.raw`: (n, t) each."""
    members = [_calibrated(machine.calibration, _output(machine, x)) for machine in model.machines]
    terms = [own * float(machine.weight) for machine, own in zip(model.machines, members, strict=True)]
    if model.edges is not None and model.edges.slopes.any():
        edges, twins = model.edges.sloping()
        terms.append(excess(edges, x).at_most(excess(twins, x) * LEAD).at_most(REACH) @ edges.slopes)
    return members, x.graph("Sum", *terms)


def excess(edges: Edges, x: Value) -> Value:
    """`Edges.excess`."""
    return ((x.take(edges.features).filled(edges.places) - edges.places) / edges.spans).at_least(0.0)


def _calibrated(calibration: Calibration, scores: Value) -> Value:
    raw = scores * float(calibration.slope)
    if calibration.bend:
        size = (scores / SOFTNESS).then("Abs")  # Runtimes lack Asinh in float64.
        raw = raw + float(calibration.bend) * scores.then("Sign") * (
            size + (size * size + 1.0).then("Sqrt")
        ).then("Log")
    raw = raw if calibration.offset is None else raw + calibration.offset
    if calibration.limits is None:
        return raw
    return raw.then("Max", calibration.limits[0]).then("Min", calibration.limits[1])


def _output(machine: Machine, x: Value) -> Value:
    expansion = machine.solution.expansion
    if type(expansion) not in _FORMS:
        raise InputError(
            f"The {machine.solver.name} solver (of {machine.name}) cannot be exported to ONNX. "
            "Fit with another, such as 'nystrom' or 'centers'."
        )
    return _FORMS[type(expansion)](expansion, x) + expansion.intercept


def stored_centers(expansion: KernelExpansion, graph: Graph) -> Value:
    """The embedded centers. Rows are stored as they are, which is far smaller, and embedded on loading."""
    centers = graph.constant(expansion.centers.double())
    return centers if expansion.free else embed(expansion.kernel, centers)


def _centers(expansion: KernelExpansion, x: Value) -> Value:
    centers = Centers(expansion.embedded, partial(stored_centers, expansion, x.graph))
    return summed(expansion.kernel, centers, expansion.dual_coef, x)


def _terms(expansion: TermExpansion, x: Value) -> Value:
    embed(expansion.kernel, x)  # It refuses a kernel that reads anything but words.
    return words.weighed(expansion.kernel, expansion.slopes, x)


def _trees(expansion: TreeExpansion, x: Value) -> Value:
    forest, width = expansion.forest, len(expansion.intercept)

    def boosted(rows: Value) -> Value:
        slots = leaves(forest, rows) + np.arange(len(forest)) * forest.value.shape[1]
        return x.graph.constant(forest.value.ravel()).take(slots, 0) @ np.eye(width)[forest.output]

    return x.graph.in_blocks(x, boosted, held=len(forest), width=width)


def _cells(expansion: CellExpansion, x: Value) -> Value:
    width = len(expansion.intercept)
    return x.graph.in_blocks(x, lambda rows: _blended(expansion, rows), held=_HELD_IN_CELLS, width=width)


def _sharded(expansion: ShardedCells, x: Value) -> Value:
    raise InputError(
        "This model's cells are sharded on disk, and are too many for one ONNX file. "
        "Fit with the 'nystrom' or 'centers' solver."
    )


def _last_season(expansion: LastSeason, x: Value) -> Value:
    slots, count = expansion.slots, len(expansion.known)
    periods = ((x.take(slots.axis).filled(slots.start) - slots.start) / slots.step).then("Round")
    slot = periods.to(INT64).then("Mod", slots.season)
    if len(slots.keys):
        keys = x.take(slots.keys).filled(slots.low).then("Max", slots.low).then("Min", slots.high)
        series = ((keys.then("Round") - slots.low) * slots.places()).sum().to(INT64)
        known = {"keys_int64s": expansion.known.tolist(), "values_int64s": range(count)}
        slot = slot + series.then("LabelEncoder", domain=ML, default_int64=count, **known) * slots.season
    terms = np.pad(expansion.terms.numpy(), [(0, 1), (0, 0), (0, 0)])  # An unknown series has no term.
    return x.graph.constant(terms.reshape(-1, terms.shape[2])).take(slot, 0)


_FORMS: dict[type, Callable[[Any, Value], Value]] = {
    KernelExpansion: _centers,
    LearnedCenters: _centers,
    TermExpansion: _terms,
    TreeExpansion: _trees,
    CellExpansion: _cells,
    ShardedCells: _sharded,
    LastSeason: _last_season,
}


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
    graph, count = z.graph, min(BLENDED + 1, len(expansion.centroids))
    distances = squared_distances(z, graph.constant(expansion.centroids.double())).then("Max", 1e-30)
    near, cells = graph.several(2, "TopK", distances, [count], largest=0)
    pull = (near.take([0]) / near) ** float(SHARPNESS)
    if count > BLENDED:
        pull, cells = (
            pull.take(np.arange(BLENDED)) - pull.take([BLENDED]) + 1e-12,
            cells.take(np.arange(BLENDED)),
        )
    return cells.to(INT64), pull / pull.sum(keep=True)
