"""The in-context kernel in ONNX. `kernels/in_context/form.py` has the formula."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernwright.export.formulas import products, raised, ramps_of, squared_distances, totals
from kernwright.export.graph import Value
from kernwright.kernels.in_context.form import CONSTANT, FAR, MOST_LOG_AMPLITUDE, SOFTENING, Form


def embed(kernel: Any, x: Value) -> Value:
    """`Form.packed`."""
    form, basis = kernel.form_, ramps_of(kernel.ramps_, x) - kernel.centre_
    warped = totals(basis * form.warp, form.slot)
    scaled, turn = warped * form.relevance, form.mix - torch.eye(len(form.mix))
    mixed = scaled + scaled @ form.directions @ turn @ x.graph.constant(form.directions).then("Transpose")
    log_amplitude = (basis @ (form.log_amplitude[:, None] / MOST_LOG_AMPLITUDE)).then("Tanh")
    for_product, for_radial, for_lines = form.shares()
    parts = [basis * (form.split_precision * for_product).sqrt(), mixed * for_radial.sqrt()]
    return x.graph.join([*parts, warped * (form.line * for_lines).sqrt(), log_amplitude * MOST_LOG_AMPLITUDE])


def _amplitude(form: Form, z: Value) -> Value:
    return z.take([len(form.flat_weights()) - 1]).then("Exp")


def _curves(form: Form, a: Value, b: Value) -> tuple[Value, Value]:
    """The product part and the radial part, each without its gain."""
    splits, mixed = (np.arange(span.start, span.stop) for span in form.spans())
    for_product, for_radial, _ = map(float, form.shares())
    product = squared_distances(a.take(splits), b.take(splits), -1 / for_product)
    squared = squared_distances(a.take(mixed), b.take(mixed), 1 / for_radial, SOFTENING)
    radial = raised(squared, float(form.half_power)).then("Neg")
    return product.at_least(-2 * FAR).then("Exp"), radial.at_least(-FAR).then("Exp")


def block(kernel: Any, a: Value, b: Value) -> Value:
    form, (product, radial) = kernel.form_, _curves(kernel.form_, a, b)
    flat = products(a * form.flat_weights(), b) + form.level
    inside = radial * form.radial_gain + product * form.product_gain + flat
    return inside * _amplitude(form, a) * _amplitude(form, b).then("Transpose") + CONSTANT


def summed(kernel: Any, z: Value, stored: Value, centers: Tensor, coef: Tensor) -> Value:
    """`block(z, stored) @ coef`, with the flat part summed ahead. `centers` are the values of `stored`."""
    form, (product, radial) = kernel.form_, _curves(kernel.form_, z, stored)
    weighed = coef * centers[:, -1:].exp()
    own = z.graph.constant(weighed)
    flat = z @ (form.flat_weights()[:, None] * (centers.T @ weighed)) + form.level * weighed.sum(0)
    inside = product @ own * form.product_gain + radial @ own * form.radial_gain + flat
    return inside * _amplitude(form, z) + CONSTANT * coef.sum(0)


def diagonal(kernel: Any, z: Value) -> Value:
    form, amplitude = kernel.form_, _amplitude(kernel.form_, z)
    constant = form.diagonal(torch.zeros_like(form.flat_weights())[None]) - CONSTANT
    return ((z * z) @ form.flat_weights()[:, None] + constant) * amplitude * amplitude + CONSTANT
