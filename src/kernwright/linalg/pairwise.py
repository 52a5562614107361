"""A block of values that is a formula of the rows' inner products."""

import logging
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

WIDEST = 2048  # Columns. More would not stay in the cache while the compiled loop goes over them.
_FEWEST = 1 << 14  # Values. A smaller block is not worth loading a compiler for.


def compiles(a: Tensor, b: Tensor) -> bool:
    """Whether the block of these rows should use the compiled loop."""
    plain = a.is_cpu and a.dtype == b.dtype == torch.float64
    return plain and a.shape[1] <= WIDEST and len(a) * len(b) >= _FEWEST


@cache
def loop_for(formula: Callable[..., Any], products: int, numbers: int) -> Callable[..., Tensor] | None:
    """The compiled loop, or None if it cannot be had. PyTorch then gives the same values, more slowly."""
    try:
        from kernwright.linalg.compiled import Loop

        return Loop(formula, products, numbers)
    except Exception as fault:  # Whatever llvmlite or the system refuses, a saved model must still predict.
        logging.getLogger("kernwright").info("The kernel's loop was not compiled: %r", fault)
        return None


def pairwise(
    formula: Callable[..., Any], a: Tensor, b: Tensor, widths: Sequence[int], numbers: Sequence[Tensor]
) -> Tensor:
    """`formula(*products, *numbers)`, (n, m), with a product of `a` and `b` over each span of `widths`.

    The formula may use only what tensors and `compiled.Lanes` both offer. PyTorch computes it where
    gradients are wanted, and on a GPU. The compiled loop gives the same values, to rounding.
    """
    learning = torch.is_grad_enabled() and any(each.requires_grad for each in (a, b, *numbers))
    if compiles(a, b) and not learning and (loop := loop_for(formula, len(widths), len(numbers))):
        return loop(a, b, widths, [float(number.detach()) for number in numbers])
    products = map(torch.mm, a.split(list(widths), 1), b.T.split(list(widths)))
    return formula(*products, *numbers)
