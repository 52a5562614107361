"""The pre-image problem: mapping learned centers from the embedding back to the table's own units."""

import torch
from torch import Tensor

from kernwright.data.rows.anonymity import microaggregated
from kernwright.data.rows.data import Data
from kernwright.kernels.base import Kernel
from kernwright.kernels.encodings.dense import Dense
from kernwright.linalg.tiles import spans
from kernwright.runtime.adam import Adam

_SAMPLE = 2048
_STEPS = 60


def locate(kernel: Kernel, centers: Tensor, data: Data) -> Tensor:
    """Encoded rows (m, d) whose embeddings lie nearest to `centers`, each category at its likeliest level.

    A linear map from the embedding back to the features is fitted on a sample of `data`. That is exact for
    an affine embedding. For a warped one, descent on the numbers then improves it.
    """
    sample = microaggregated(data.sample(_SAMPLE))
    dense = Dense.fit(sample if sample.task.scale else Data(sample.x, sample.y, sample.features))
    z, plain = kernel.embed_all(sample.x), dense(sample.x)
    guess = _regress(z, plain, centers)
    k = len(dense.numbers)
    places = guess.new_zeros(len(centers), len(data.features))
    places[:, dense.numbers] = dense.mean + dense.spread * guess[:, :k]
    levels = guess[:, k : k + len(dense.indicators.level_of)]
    for feature in dense.indicators.level_of.unique():
        places[:, feature] = levels[:, dense.indicators.level_of == feature].argmax(1).double()
    if not k or torch.allclose(_regress(plain, z, plain[:16]), z[:16], atol=1e-5 * float(z.abs().max())):
        return places
    bounds = plain[:, :k].amin(0), plain[:, :k].amax(0)
    for rows in spans(len(centers), 256):
        places[rows] = _refine(kernel, centers[rows], places[rows], dense, guess[rows, :k], *bounds)
    return places


def _regress(inputs: Tensor, outputs: Tensor, new: Tensor) -> Tensor:
    """The outputs for `new` inputs, by least squares."""
    origin = inputs.mean(0)
    centred = inputs - origin
    size = centred.norm(dim=0)
    size = torch.where(size > 1e-9 * size.max(), size, torch.inf)
    gram = (centred / size).T @ (centred / size)
    gram.diagonal().add_(1e-9)
    coef = torch.linalg.solve(gram, (centred / size).T @ outputs)
    return outputs.mean(0) + (new - origin) / size @ coef


@torch.enable_grad()
def _refine(
    kernel: Kernel, centers: Tensor, places: Tensor, dense: Dense, start: Tensor, low: Tensor, high: Tensor
) -> Tensor:
    """Refine standardized numbers by Adam, clipped to the data's range, outside which the warps are flat."""
    numbers = start.clamp(0.99 * low, 0.99 * high).requires_grad_()
    optimizer = Adam([numbers], betas=(0.6, 0.9))
    for step in range(_STEPS):
        moved = places.index_copy(1, dense.numbers, dense.mean + dense.spread * numbers)
        loss = (kernel.embed(moved) - centers).square().sum()
        if not loss.requires_grad:
            break
        [gradient] = torch.autograd.grad(loss, numbers, allow_unused=True, materialize_grads=True)
        numbers.grad = gradient.nan_to_num()
        optimizer.step(0.3 * 0.92**step)
        numbers.data.clamp_(low, high)
    return moved.detach()
