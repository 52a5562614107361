"""The kernel on words in ONNX, for categories whose levels are words. An unseen level reads as no words."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from onnx import numpy_helper
from scipy.sparse import csr_array
from torch import Tensor

from kernwright.data.columns.payloads import NOTHING
from kernwright.export.formulas import decay, products, raised, ramps_of, squared_distances
from kernwright.export.graph import INT64, ML, Graph, Value
from kernwright.kernels.text.joined import SOFTENING


def keys_and_curves(kernel: Any, x: Value) -> list[Value]:
    """The first two parts of `Joined.embed`."""
    centred = ramps_of(kernel.metric_.ramps_, x.take(kernel.features_)) - kernel.centre_
    return [x.take(kernel.keys_).filled(NOTHING), centred * kernel.curve_gains()]


def _vocabularies(kernel: Any, graph: Graph) -> Iterator[tuple[np.ndarray, csr_array]]:
    """For each column: its levels' keys after `NOTHING`, and the TF-IDF vector of each."""
    for reader, column in zip(kernel.readers_, kernel.columns_, strict=True):
        keys = np.r_[NOTHING, np.unique(graph.texts[column][graph.texts[column] < NOTHING])]
        yield keys, reader(keys)


def entries(kernel: Any, graph: Graph) -> int:
    """The most values that any column's vectors hold."""
    return max((vectors.nnz for _, vectors in _vocabularies(kernel, graph)), default=0)


def _levels(keys: np.ndarray, cells: Value) -> Value:
    known = {"keys_tensor": numpy_helper.from_array(keys), "values_int64s": range(len(keys))}
    return cells.then("LabelEncoder", domain=ML, default_int64=0, **known)


def weighed(kernel: Any, slopes: Sequence[Tensor], x: Value) -> Value:
    """`Joined.weigh`, for encoded rows."""
    keys, curves = keys_and_curves(kernel, x)
    total = curves @ slopes[-1]
    for k, (known, vectors) in enumerate(_vocabularies(kernel, x.graph)):
        total = total + x.graph.constant(vectors @ slopes[k].numpy()).take(_levels(known, keys.take(k)), 0)
    return total


def _times(matrix: csr_array, dense: Value) -> Value:
    """A sparse matrix times a dense one, as differences of a running sum over its entries."""
    graph = dense.graph
    columns = graph.constant(np.r_[0, matrix.indices].astype(np.int32)).to(INT64)
    bounds = graph.constant(matrix.indptr.astype(np.int32)).to(INT64)
    sums = (dense.take(columns, 0) * np.r_[0, matrix.data][:, None]).then("CumSum", 0).take(bounds, 0)
    return sums.then("Slice", [1], [len(matrix.indptr)], [0]) - sums.then("Slice", [0], [-1], [0])


def block(kernel: Any, a: Value, b: Value) -> Value:
    """`Joined.forward`."""
    start, end = len(kernel.keys_), len(kernel.keys_) + len(kernel.centre_)
    total = products(a.take(np.arange(start, end)), b.take(np.arange(start, end)))
    near, far = (side.then("Slice", [end], [2**62], [1]) for side in (a, b))
    squared = squared_distances(near, far) if kernel.products_ else total
    added, mixed = (gains.tolist() for gains in kernel.gains())
    for k, (keys, vectors) in enumerate(_vocabularies(kernel, a.graph)):
        if not vectors.nnz:
            continue
        mine, theirs = _levels(keys, a.take(k)), _levels(keys, b.take(k))
        chosen = mine.then("Equal", np.arange(len(keys))[:, None]).to()
        alike = _times(vectors, _times(csr_array(vectors.T), chosen)).take(theirs, 0).then("Transpose")
        norms = a.graph.constant((vectors * vectors).sum(1))
        total = total + alike * added[k]
        squared = squared + (norms.take(mine, 0).with_axis() + norms.take(theirs, 0) - alike * 2.0) * mixed[k]
    if not kernel.products_:
        return total
    size = float((2 * kernel.log_levels_[1]).exp()) / 2
    power = float(kernel.metric_.exponent()) / 2
    return total + decay(raised(squared.at_least(0.0) + SOFTENING, power)) * size
