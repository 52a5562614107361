"""One term per center, and the way from a learned center back to the table's own units."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from kernwright.data.rows.anonymity import microaggregated
from kernwright.data.rows.data import Data, row_hashes
from kernwright.expansions import smoother
from kernwright.expansions.base import Attribution, Expansion, KernelBased, Votes
from kernwright.kernels.base import Kernel
from kernwright.kernels.encoding import Dense
from kernwright.kernels.gram import Gram, normalized
from kernwright.linalg.tiles import TILE, spans
from kernwright.runtime.adam import Adam
from kernwright.runtime.records import record

_PRE_IMAGE_ROWS, _PRE_IMAGE_STEPS = 2048, 60
_SKETCH = 320  # Centers.
_SKETCH_ERROR = 0.03  # The largest error allowed, relative to the outputs' standard deviation.


@record("kernel_expansion")
@dataclass(frozen=True, eq=False)
class KernelExpansion(KernelBased):
    """One term per center. Centers are training rows, or `free` points of the embedding."""

    centers: Tensor  # (m, d) encoded rows, or (m, e) embedded points if `free`
    dual_coef: Tensor  # (m, t)
    rows: Tensor | None = None  # (m,) each center's position in the training rows, if it is not simply 0..m
    free: bool = False

    @cached_property
    def embedded(self) -> Tensor:
        """The centers as the kernel compares them, (m, e)."""
        return self.centers if self.free else self.kernel.embed_all(self.centers)

    @cached_property
    def _bound(self) -> Callable[[Tensor], Tensor]:
        return Gram.of(self.kernel, self.embedded).times(self.dual_coef)

    def _sum(self, x: Tensor) -> Tensor:
        return self._bound(self.kernel.embed_all(x))

    @cached_property
    def _diagonal(self) -> Tensor:
        return self.kernel.diagonal(self.embedded).detach()

    def holds_rows(self) -> bool:
        return not self.free

    def count_free(self) -> int:
        return self.centers.numel() + self.dual_coef.numel() if self.free else 0

    def own_centers(self, *, rows_kept: bool) -> Tensor | None:
        return None if rows_kept or self.free else self.centers

    def keeping(self, centers: Tensor) -> Self:
        rows = None if self.rows is None else self.rows[centers]
        return replace(self, centers=self.centers[centers], dual_coef=self.dual_coef[centers], rows=rows)

    def closeness(self, x: Tensor) -> Tensor:
        found = super().closeness(x)
        for rows in spans(len(x), max(16, 8 * TILE // len(self.centers))) if self.kernel.spatial else ():
            z = self.kernel.embed_all(x[rows])
            found[rows] = normalized(self.kernel, self._block(z), z, self._diagonal).amax(1)
        return found

    def sketched(self, x: Tensor) -> Expansion:
        """A least-squares fit of its outputs by a random subset of centers, validated on a fifth of `x`."""
        if len(self.centers) < 4 * _SKETCH or not self.kernel.spatial:
            return self
        chosen = torch.randperm(len(self.centers), generator=torch.Generator().manual_seed(0))[:_SKETCH]
        block = self.kernel.block(self.kernel.embed_all(x), self.embedded[chosen])
        values, checked = self(x) - self.intercept, len(x) // 5
        coef = torch.linalg.lstsq(block[checked:], values[checked:], rcond=1e-7, driver="gelsd").solution
        if (block[:checked] @ coef - values[:checked]).std(0).norm() > _SKETCH_ERROR * values.std(0).norm():
            return self
        return KernelExpansion(self.intercept, self.kernel, self.centers[chosen], coef, free=self.free)

    def _block(self, z: Tensor) -> Tensor:
        # The leaf kernel is far faster with the few rows second. Free centers may hold more than a row does.
        return self.kernel.block(z, self.embedded) if self.free else self.kernel.block(self.embedded, z).T

    def center_attribution(self) -> Attribution:
        def attribute(x: Tensor, gain: Tensor) -> Votes:
            block = self._block(z := self.kernel.embed_all(x))
            terms = block * (gain @ self.dual_coef.T)
            shares = terms / terms.abs().sum(1, keepdim=True).clamp(min=1e-300)
            return Votes(terms, shares, normalized(self.kernel, block, z, self._diagonal))

        return attribute

    def row_attribution(self, rows: Data, ridge: Tensor, *, linked: bool) -> Attribution:
        if self.rows is None:
            smooth = smoother.on_every_row(self.kernel, self.embedded, ridge)
        else:
            smooth = smoother.on_landmarks(self.kernel, self.embedded, rows, ridge)
        own = slice(None) if self.rows is None else self.rows

        def attribute(x: Tensor, gain: Tensor) -> Votes:
            block, votes = self._block(z := self.kernel.embed_all(x)), Votes.none(len(x), len(rows))
            votes.terms[:, own] = block * (gain @ self.dual_coef.T)
            smooth(votes, z, block)
            if not linked:  # The intercept is the labels' mean, which adds this term to the hat matrix.
                votes.shares.addr_(1 - votes.shares.sum(1), rows.weights() / rows.weights().sum())
            return votes

        return attribute


@record("bank")
@dataclass(frozen=True, eq=False)
class LearnedCenters(KernelExpansion):
    """Centers learned by gradient descent in the embedding. `places` is for display, not prediction."""

    places: Tensor = field(kw_only=True)  # (m, d) each center's approximate pre-image, as an encoded row

    def own_centers(self, *, rows_kept: bool) -> Tensor:
        return self.places

    def keeping(self, centers: Tensor) -> Self:
        return replace(super().keeping(centers), places=self.places[centers])

    def without_traces(self, rows: Data, fewest: int) -> Self:
        """Also blank any of `places` that equals a rare training row, as can happen with only categories."""
        copies = Counter(_hashes(rows))
        rare = torch.tensor([0 < copies[key] < fewest for key in _hashes(replace(rows, x=self.places))])
        places = self.places.masked_fill(rare[:, None], torch.nan)
        return replace(super().without_traces(rows, fewest), places=places)


def locate(kernel: Kernel, centers: Tensor, data: Data) -> Tensor:
    """The pre-images: encoded rows (m, d) that embed nearest to `centers`, with their likeliest levels.

    A linear map from the embedding back to the features is fitted on a sample of `data`. That is exact for
    an affine embedding. For a warped one, descent on the numbers then improves it.
    """
    sample = microaggregated(data.sample(_PRE_IMAGE_ROWS))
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
    for step in range(_PRE_IMAGE_STEPS):
        moved = places.index_copy(1, dense.numbers, dense.mean + dense.spread * numbers)
        loss = (kernel.embed(moved) - centers).square().sum()
        if not loss.requires_grad:
            break
        [gradient] = torch.autograd.grad(loss, numbers, allow_unused=True, materialize_grads=True)
        numbers.grad = gradient.nan_to_num()
        optimizer.step(0.3 * 0.92**step)
        numbers.data.clamp_(low, high)
    return moved.detach()


def _hashes(rows: Data) -> list[int]:
    """Each row's hash, in single precision so that rounding does not tell equal rows apart."""
    return row_hashes(rows.own_x().float().double()).tolist()
