"""Each built-in kernel in ONNX. `_FORMS`, at the end, has one entry for each."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kernwright import kernels
from kernwright.errors import InputError
from kernwright.export import in_context, words
from kernwright.export.formulas import (
    apart,
    decay,
    dense_of,
    matern,
    products,
    raised,
    ramps_of,
    squared_distances,
    totals,
)
from kernwright.export.graph import Value
from kernwright.export.trees import leaves
from kernwright.kernels.spectral import kernel as spectral
from kernwright.kernels.text.joined import Joined


def embed(kernel: Any, x: Value) -> Value:
    """Encoded rows (n, d) to embedded ones (n, e), in float64."""
    return _form(kernel).embed(kernel, x)


def block(kernel: Any, a: Value, b: Value) -> Value:
    """k(a_i, b_j), (n, m), of embedded rows."""
    return _form(kernel).block(kernel, a, b)


def diagonal(kernel: Any, z: Value) -> Value:
    """k(z_i, z_i), (n, 1), for a block of embedded rows."""
    if own := _form(kernel).diagonal:
        return own(kernel, z)
    square = block(kernel, z, z)
    return (square * square.then("EyeLike")).sum(keep=True)


def held_by(kernel: Any, centers: Tensor, x: Value) -> int:
    """About how many values a block against embedded `centers` holds for each row."""
    if isinstance(kernel, Joined):
        return max(len(centers), words.entries(kernel, x.graph))
    return len(centers) * (centers.shape[1] if kernel.tags.grows_trees else 1)


class Centers(NamedTuple):
    """Embedded centers, and what puts them in the graph if they are needed there."""

    values: Tensor
    stored: Callable[[], Value]


def summed(kernel: Any, centers: Centers, coef: Tensor, x: Value) -> Value:
    """K(x, centers) @ coef, for encoded rows x."""
    return _form(kernel).summed(kernel, centers, coef, x)


def _form(kernel: Any) -> "_Form":
    if kernel.tags.reads and type(kernel) is not kernels.Words:
        raise InputError(
            f"The {kernel.name} kernel cannot be exported to ONNX. It {kernel.remark()}: fit again with "
            "each in categorical or in ignore."
        )
    if type(kernel) not in _FORMS:  # A subclass may compute anything, so it is refused too.
        raise InputError(
            f"The kernel {type(kernel).__name__} cannot be exported to ONNX. Fit with a built-in kernel."
        )
    return _FORMS[type(kernel)]


def _by_blocks(kernel: Any, centers: Centers, coef: Tensor, x: Value) -> Value:
    def part(rows: Value) -> Value:
        return block(kernel, embed(kernel, rows), centers.stored()) @ coef

    return x.graph.in_blocks(x, part, held=held_by(kernel, centers.values, x), width=coef.shape[1])


def _plain(kernel: Any, x: Value) -> Value:
    return dense_of(kernel.dense_, x)


def _scaled(kernel: Any, x: Value) -> Value:
    return dense_of(kernel.dense_, x, centred=True) / kernel.lengths()


def _radial(kernel: Any, a: Value, b: Value) -> Value:
    return decay(raised(apart(squared_distances(a, b)), float(kernel.exponent()) / 2))


def _metric(kernel: Any, x: Value) -> Value:
    u = totals(ramps_of(kernel.ramps_, x) * kernel.ramp_weights(), kernel.slot_)
    step = u @ (kernel.mix_ * (0.5 / max(1, len(kernel.mix_)) ** 0.5))
    return u + (step if kernel.basis_ is None else step @ kernel.basis_)


def _bank(kernel: Any, a: Value, b: Value) -> Value:
    squared, lengths = squared_distances(a, b), kernel.log_length_scales_.exp().tolist()
    pairs = zip(kernel.log_weights_.softmax(0).tolist(), lengths, strict=True)
    return a.graph("Sum", *(weight * matern(squared, kernel.nu, length) for weight, length in pairs))


def _yat(kernel: Any, a: Value, b: Value) -> Value:
    top = products(a, b) + kernel.log_bias_.exp()
    return top * top / (squared_distances(a, b).then("Max", 0.0) + kernel.log_eps_.exp())


def _additive(kernel: Any, x: Value) -> Value:
    ramps, heights = ramps_of(kernel.ramps_, x), kernel.ramps_.heights
    trends = heights.new_zeros(len(heights), len(kernel.feature_) - len(heights))
    trends[torch.arange(len(kernel.slot_)), kernel.slot_] = kernel.ramps_.height
    terms = [ramps * heights.sqrt(), *([ramps @ trends] if trends.numel() else [])]
    return (x.graph.join(terms) - kernel.centre_) * kernel.gain_


def _additive_summed(kernel: Any, centers: Centers, coef: Tensor, x: Value) -> Value:
    slopes = centers.values.T @ coef
    return x.graph.in_blocks(x, lambda z: embed(kernel, z) @ slopes, held=len(slopes), width=coef.shape[1])


def _spectral_embed(kernel: Any, x: Value) -> Value:
    t = x.take(kernel.axes_)
    known, peak, axis = 1.0 - t.gaps().to(), kernel.peak_, kernel.axis_[kernel.peak_]
    t = ((t.filled(kernel.middle_) - kernel.middle_) / kernel.range_).then(
        "Clip", -spectral.FAR, spectral.FAR
    )
    weight, centre, spread = kernel.density()
    angle = t.take(axis) * (
        2 * math.pi * (centre[peak] + spread[peak] * kernel.quantile_) * kernel.range_[axis]
    )
    height = known.take(axis) * (weight[peak] / kernel.siblings_).sqrt()
    return x.graph.join([height * angle.cos(), height * angle.then("Sin"), t, embed(kernel.rest_, x)])


def _spectral(kernel: Any, a: Value, b: Value) -> Value:
    waves, axes = 2 * len(kernel.peak_), len(kernel.axes_)
    season, rest, both, line, bend, drift = kernel.log_amplitude_.exp().tolist()
    others = (side.then("Slice", [waves + axes], [np.iinfo(np.int64).max], [1]) for side in (a, b))
    k = block(kernel.rest_, *others)
    seasons = products(a.take(np.arange(waves)), b.take(np.arange(waves))) if waves else 0.0
    k = k * (rest + both * seasons) + season * seasons
    for axis, memory in enumerate((spectral.MEMORY * kernel.log_memory_.exp()).tolist(), waves):
        s, t = a.take([axis]), b.take(axis)
        product, near = s * t, s.then("Abs").then("Min", t.then("Abs"))
        spline = near * (3.0 * product - near * near) * (product > 0.0).to()
        k = (
            k
            + line * (1.0 + 12.0 * product)
            + bend * spline
            + drift * memory * decay((s - t).then("Abs") / memory)
        )
    return k


def _leaf(kernel: Any, a: Value, b: Value) -> Value:
    return a.with_axis(1).then("Equal", b).to().then("ReduceMean", [2], keepdims=0)


def _leaf_summed(kernel: Any, centers: Centers, coef: Tensor, x: Value) -> Value:
    trees, width = centers.values.shape[1], coef.shape[1]
    starts = np.arange(trees) * kernel.max_leaves
    values = np.zeros((trees * kernel.max_leaves, width))
    for start, reached in zip(starts, centers.values.long().numpy().T, strict=True):
        np.add.at(values, start + reached, coef.numpy() / trees)
    table = x.graph.constant(values)
    return x.graph.in_blocks(
        x,
        lambda z: table.take(leaves(kernel.compared_, z) + starts, 0).sum(),
        held=trees * width,
        width=width,
    )


def _parts(kernel: Any) -> list[tuple[Any, np.ndarray]]:
    """Each part of a composite, and where it lies in the embedding."""
    ends = pairwise(accumulate(kernel.widths_, initial=0))
    return [(part, np.arange(*own)) for part, own in zip(kernel.parts(), ends, strict=True)]


def _joined(kernel: Any, x: Value) -> Value:
    return x.graph.join([embed(part, x) for part in kernel.parts()])


def _product(kernel: Any, a: Value, b: Value) -> Value:
    return reduce(operator.mul, (block(part, a.take(own), b.take(own)) for part, own in _parts(kernel)))


def _sum(kernel: Any, a: Value, b: Value) -> Value:
    terms = zip(_parts(kernel), kernel.coefficients().tolist(), strict=True)
    return a.graph("Sum", *(weight * block(part, a.take(own), b.take(own)) for (part, own), weight in terms))


def _sum_summed(kernel: Any, centers: Centers, coef: Tensor, x: Value) -> Value:
    def within(own: np.ndarray) -> Centers:
        return Centers(centers.values[:, own], lambda: centers.stored().take(own))

    terms = zip(_parts(kernel), kernel.coefficients(), strict=True)
    return x.graph("Sum", *(summed(part, within(own), weight * coef, x) for (part, own), weight in terms))


def _in_context_summed(kernel: Any, centers: Centers, coef: Tensor, x: Value) -> Value:
    def part(rows: Value) -> Value:
        return in_context.summed(
            kernel, in_context.embed(kernel, rows), centers.stored(), centers.values, coef
        )

    return x.graph.in_blocks(x, part, held=4 * len(coef), width=coef.shape[1])


def _words_embed(kernel: Any, x: Value) -> Value:
    places = [_metric(kernel.metric_, x.take(kernel.features_))] if kernel.products_ else []
    return x.graph.join([*words.keys_and_curves(kernel, x), *places])


def _words_summed(kernel: Any, centers: Centers, coef: Tensor, x: Value) -> Value:
    if kernel.products_:
        return _by_blocks(kernel, centers, coef, x)
    return words.weighed(kernel, kernel.slopes(centers.values, coef), x)


def _ones(kernel: Any, z: Value) -> Value:
    return z.take([0]) * 0.0 + 1.0


@dataclass(frozen=True)
class _Form:
    """A kernel's `embed` and `forward`, and any shortcut to its sum over centers or to its diagonal."""

    embed: Callable[[Any, Value], Value]
    block: Callable[[Any, Value, Value], Value]
    summed: Callable[[Any, Centers, Tensor, Value], Value] = _by_blocks
    diagonal: Callable[[Any, Value], Value] | None = None


_FORMS: dict[type, _Form] = {
    kernels.RBF: _Form(_scaled, _radial, diagonal=_ones),
    kernels.Smooth: _Form(_scaled, _radial, diagonal=_ones),
    kernels.ARD: _Form(_scaled, _radial, diagonal=_ones),
    kernels.Laplace: _Form(_scaled, _radial, diagonal=_ones),
    kernels.Matern: _Form(_scaled, lambda k, a, b: matern(squared_distances(a, b), k.nu)),
    kernels.Bank: _Form(lambda k, x: dense_of(k.dense_, x, centred=True), _bank),
    kernels.Metric: _Form(_metric, _radial, diagonal=_ones),
    kernels.InContext: _Form(in_context.embed, in_context.block, _in_context_summed, in_context.diagonal),
    kernels.Words: _Form(_words_embed, words.block, _words_summed),
    kernels.Yat: _Form(_plain, _yat),
    kernels.Linear: _Form(_plain, lambda k, a, b: products(a, b) + float(k.bias)),
    kernels.Additive: _Form(_additive, lambda k, a, b: products(a, b), _additive_summed),
    kernels.Spectral: _Form(_spectral_embed, _spectral),
    kernels.Leaf: _Form(lambda k, x: leaves(k.compared_, x).to(), _leaf, _leaf_summed),
    kernels.Columns: _Form(lambda k, x: _joined(k, x.take(k.features_)), _product),
    kernels.Product: _Form(_joined, _product),
    kernels.Sum: _Form(_joined, _sum, _sum_summed),
    kernels.Mixture: _Form(_joined, _sum, _sum_summed),
}
