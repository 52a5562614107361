"""Gradient statistics: what one solve of the support rows says about every parameter of the kernel.

A statistic of a parameter θ is Σ_ij M_ij ∂K_ij/∂θ, for three symmetric matrices M. With P = (K + ridge)⁻¹:

- *evidence*: P y yᵀ P / level - P, twice the gradient of the log marginal likelihood at its best scale;
- *left out*: how fast the leave-one-out loss falls;
- *cost*: P, the degrees of freedom that θ uses up.

Each is a sum over rows. The sum of its terms' squares is kept too, and tells a trend from one odd row.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding

from kernwright.errors import InputError
from kernwright.kernels.in_context.form import MOST_LOG_AMPLITUDE, Form, Parts, Points
from kernwright.kernels.in_context.support import Support
from kernwright.linalg.leave_one_out import LeaveOut, jittered_cholesky
from kernwright.runtime.threads import checkpoint, side_by_side

SOLVE_FACTS = 8
LOWEST_RIDGE = 1e-5  # Of the mean diagonal: what a float32 factor can bear.


@dataclass(frozen=True)
class GradientStatistics:
    """Tensors that start with (2, 3): the sums and the sums of squares, of the three statistics."""

    basis: Tensor  # (2, 3, 4, a) in log warp, log additive_variance, log split_precision and log_amplitude
    slots: Tensor  # (2, 3, 2, s) in the logarithms of relevance and line
    scalars: Tensor  # (2, 3, 10) see `gradient_statistics`
    pairs: Tensor  # (2, 3, 2, k, k) in a symmetric step of the mix: along the directions, and along `axes`
    axes: Tensor  # (k, k) the principal axes of the mixed rows
    covariance: Tensor  # (2, k, k) of the mixed rows: along the directions, and along `axes`
    agreement: Tensor  # (a,) how far all blocks ask for a term in each basis function; about 1 by chance
    facts: Tensor  # (SOLVE_FACTS,)

    @property
    def unexplained(self) -> float:
        """The leave-one-out squared error, as a share of the targets' variance."""
        return float(self.facts[1])


class BlockSolves(NamedTuple):
    """The outcome of solving b blocks of m rows."""

    matrices: Callable[[int], Tensor]  # Makes a block's three matrices, (3, m, m).
    coef: Tensor  # (b, m, t) over the root of the level
    link: Tensor  # (3, b, m) each row's left-out statistic in the logarithms of the link's numbers
    facts: Tensor


class _Terms(NamedTuple):
    """One block's part in the statistics."""

    basis: Tensor  # As in `GradientStatistics`.
    slots: Tensor
    scalars: Tensor
    by_within: Tensor  # (3, k, m) each row's terms in its own mixed coordinates


def logits(scores: Tensor, rates: Tensor, link: Tensor) -> tuple[Tensor, Tensor]:
    """Classes' logits from least-squares estimates of their chances, and their slopes in log `link`.

    The link is a slope, a bend and a softness: a logit is slope × score + bend × asinh(score / softness).
    """
    slope, bend, softness = link
    straight = slope * (scores - rates)
    bent = bend * ((scores / softness).asinh() - (rates / softness).asinh())
    softer = bend * (rates / rates.hypot(softness) - scores / scores.hypot(softness))
    return rates.log() + straight + bent, torch.stack([straight, bent, softer])


def neighbourhoods(z: Tensor, size: int, most: int, generator: torch.Generator) -> Tensor:
    """Up to `most` equal blocks of near rows, (b, m), none larger than `size`."""
    count = -(-len(z) // size)
    length = len(z) // count
    wanted = torch.zeros(count, dtype=torch.bool)
    wanted[torch.randperm(count, generator=generator)[:most]] = True

    def divide(rows: Tensor, marks: Tensor) -> list[Tensor]:
        if len(marks) == 1 or not marks.any():
            return [rows] if marks.any() else []
        centred = z.index_select(0, rows)
        centred -= centred.mean(0)
        along = centred @ (centred.T @ torch.randn(len(rows), generator=generator))
        rows, half = rows[along.argsort(stable=True)], len(marks) // 2
        return divide(rows[: half * length], marks[:half]) + divide(rows[half * length :], marks[half:])

    return torch.stack(divide(torch.randperm(len(z), generator=generator)[: count * length], wanted))


def factor(gram: Tensor, ridge: Tensor) -> Tensor:
    """The Cholesky factors of Gram matrices with `ridge` on their diagonals."""
    if (lower := jittered_cholesky(gram, ridge)) is not None:
        return lower
    raise InputError("The in_context kernel cannot be solved on these rows: its Gram matrix is not finite.")


@torch.no_grad()
def gradient_statistics(
    support: Support, form: Form, ridge: Tensor, link: Tensor, blocks: Tensor
) -> GradientStatistics:
    """Solve each of the `blocks` (b, m) of rows, and add up their statistics.

    The scalars are in the logarithms of radial_gain, product_gain, half_power, plane, level, the ridge and
    the link's three numbers, and last in a step of log_amplitude along the support's skew_direction.
    """
    # Block by block, the work stays in the cache and its memory is reused, which saves a third of the time.
    checkpoint()
    rows, ridges = form.points(embedding(blocks, support.basis)), ridge / support.weight[blocks]
    each = [Points(*own) for own in zip(*rows, strict=True)]
    parts, inverses = zip(*side_by_side(partial(_invert, form), each, ridges), strict=True)
    found = _solve_blocks(support, blocks, torch.stack(inverses), ridges, link)

    @torch.no_grad()
    def terms_of(k: int) -> _Terms:
        return _terms(support, form, found.matrices(k), each[k], parts[k], ridges[k], found.link[:, k])

    terms = side_by_side(terms_of, range(len(blocks)))
    basis, slots, scalars, by_within = (torch.stack(own) for own in zip(*terms, strict=True))
    scores = rows.basis.flatten(0, 1).T @ (found.coef * rows.amplitude).flatten(0, 1)
    return GradientStatistics(
        basis.sum(0),
        slots.sum(0),
        scalars.sum(0),
        *_pairs(rows.mixed @ form.directions, by_within),
        scores.square().sum(1) / (basis[:, 0, 2, 1].sum(0) / form.additive_variance + 1e-3).abs(),
        found.facts,
    )


@torch.no_grad()
def _invert(form: Form, rows: Points, ridges: Tensor) -> tuple[Parts, Tensor]:
    """The parts of a block's Gram matrix, and (K + ridge)⁻¹."""
    parts = form.parts(rows, rows)
    gram = form.block(parts, rows, rows)
    return parts, torch.cholesky_inverse(factor(gram, ridges + LOWEST_RIDGE * gram.diagonal().mean())).mT


def _terms(
    support: Support, form: Form, matrices: Tensor, rows: Points, parts: Parts, ridges: Tensor, link: Tensor
) -> _Terms:
    """The statistics of one block, from its three `matrices`, which are overwritten.

    Each of its m rows is a column here, since products and sums are far faster along a long last axis.
    """
    basis, warped, mixed, amplitude = (own.T.contiguous() for own in rows)
    by_ridge = matrices.diagonal(dim1=1, dim2=2) * ridges
    matrices.mul_(amplitude).mul_(amplitude.T)

    along_basis, along_mixed, line = basis @ matrices, mixed @ matrices, form.line[:, None]
    along_warped = torch.zeros_like(along_mixed).index_add_(1, form.slot, along_basis * form.warp[:, None])
    by_additive_variance, by_line = along_basis.mul_(basis), along_warped * warped * line
    by_plane, by_level = (along_mixed * mixed).sum(1) * form.plane, matrices.sum(1) * form.level

    weighed = matrices * parts.product
    by_product = weighed.sum(1)
    by_split_precision = (basis @ weighed).addcmul_(by_product[:, None], basis, value=-1).mul_(basis)

    by_radial, by_power, by_mixed = _through_distances(matrices.mul_(parts.radial), parts, mixed, form)
    by_mixed.add_(along_mixed, alpha=2 * float(form.plane))
    by_within = form.directions.T @ by_mixed
    by_scaled = by_mixed + (form.directions @ form.mix - form.directions) @ by_within
    by_warped = by_scaled * form.relevance[:, None]
    by_warp = (by_warped + 2 * line * along_warped).index_select(1, form.slot).mul_(basis)

    by_flat = form.additive_variance @ by_additive_variance + by_line.sum(1) + by_plane + by_level
    by_gain = by_radial + by_product + by_flat
    by_log_amplitude = 2 * by_gain * (1 - (amplitude.log() / MOST_LOG_AMPLITUDE).square())
    by_link = by_ridge.new_zeros(3, *by_ridge.shape)
    by_link[:, 1] = link
    by_scalar = [by_radial, by_product, by_power, by_plane, by_level, by_ridge, *by_link]
    by_scalar.append(by_log_amplitude * (support.skew_direction @ basis))

    per_basis = [
        _sums(by_warp, form.warp),
        _sums(by_additive_variance, form.additive_variance),
        _sums(by_split_precision, 2 * form.split_precision),
    ]
    per_basis.append(torch.stack([by_log_amplitude @ basis.T, by_log_amplitude.square() @ basis.square().T]))
    per_slot = [_sums(by_warped * warped), _sums(by_line)]
    return _Terms(
        torch.stack(per_basis, 2), torch.stack(per_slot, 2), _sums(torch.stack(by_scalar, 1)), by_within
    )


def _sums(terms: Tensor, scale: Tensor | float = 1.0) -> Tensor:
    """Rows' terms (3, p, m), times `scale`, as their sum and their sum of squares: (2, 3, p)."""
    return torch.stack([terms.sum(2) * scale, (torch.linalg.vector_norm(terms, dim=2) * scale).square()])


def _through_distances(weighed: Tensor, parts: Parts, mixed: Tensor, form: Form) -> tuple[Tensor, ...]:
    """From M ∘ radial: each row's terms in the logarithms of the gain and the power, and in its own z."""
    by_gain = weighed.sum(1)
    by_power = (weighed.mul_(parts.raised) * parts.log).sum(1) * -form.half_power
    weighed.div_(parts.squared).diagonal(dim1=1, dim2=2).zero_()
    z = mixed - mixed.mean(1, keepdim=True)
    return by_gain, by_power, (z @ weighed - weighed.sum(1, keepdim=True) * z) * (4 * form.half_power)


def _pairs(within: Tensor, by_within: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """From the mixed coordinates (b, m, k), and their terms (b, 3, k, m)."""
    every = within.flatten(0, 1)
    covariance = every.T @ every / len(every)
    axes = torch.linalg.eigh(covariance.double()).eigenvectors.to(within.dtype)
    pairs = within.new_zeros(2, 3, 2, *axes.shape)
    for at, by in zip(within, by_within, strict=True):
        for way, (there, terms) in enumerate([(at, by), (at @ axes, axes.T @ by)]):
            pairs[0, :, way] += terms @ there
            pairs[1, :, way] += terms.square() @ there.square()
    return (pairs + pairs.mT) / 2, axes, torch.stack([covariance, axes.T @ covariance @ axes])


def _solve_blocks(
    support: Support, blocks: Tensor, inverse: Tensor, ridges: Tensor, link: Tensor
) -> BlockSolves:
    y, weight = support.y[blocks], support.weight[blocks][..., None]
    coef = inverse @ y
    left_out = LeaveOut(inverse, coef, None if support.groups is None else support.groups[blocks])
    residual, diagonal = left_out.residuals, left_out.diagonal
    pull, by_link, loss = _loss_gradient(support, y, residual, weight, link)
    pull = left_out.divide(pull)
    crossed, pulled = left_out.crossed(pull), inverse @ pull
    level = (coef * y).sum(2).mean().clamp(min=0) + 1e-6

    def matrices(k: int) -> Tensor:
        three = inverse.new_empty(3, *inverse[k].shape)
        torch.mm(coef[k] / level, coef[k].T, out=three[0]).sub_(inverse[k])
        torch.mm(torch.cat([pulled[k], coef[k]], 1), torch.cat([coef[k], pulled[k]], 1).T, out=three[1])
        three[1].addmm_(inverse[k], crossed.times(inverse[k], k), alpha=-2)
        three[2] = inverse[k]
        return three

    guess, misses = y - residual, residual.square().sum(2)
    error = (weight[..., 0] * misses).mean() + 1e-6
    facts = [
        error.log() / 3,
        error.clamp(max=2),
        level.log() / 3,
        1 - (ridges * diagonal[..., 0]).mean(),
        misses.sqrt().mean() / error.sqrt(),
        ((guess * y).sum() / (guess.square().sum() + 1e-3)).clamp(-1, 3) - 1,
        loss.log() / 2,
        ((misses * guess.norm(dim=2)).mean() / (misses.mean() * guess.norm(dim=2).mean() + 1e-9) + 0.1).log(),
    ]
    return BlockSolves(matrices, coef / level.sqrt(), by_link, torch.stack(facts))


def _loss_gradient(
    support: Support, y: Tensor, residual: Tensor, weight: Tensor, link: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """How fast n/2 × log(loss) falls in each guess and in the link's logarithms; and that mean loss."""
    if support.rates is None:
        loss = (weight * residual.square()).sum(2).mean() + 1e-6
        return weight * residual / loss, y.new_zeros(3, *y.shape[:2]), loss
    hot, scores = (values * support.unit + support.rates for values in (y, y - residual))
    raw, terms = logits(scores, support.rates, link)
    logs = raw.mT.log_softmax(1).mT  # The softmax is far faster along a long last axis.
    loss = 0.05 - (weight * hot * logs).sum(2).mean()
    miss = weight * (hot - logs.exp()) / (2 * loss)
    steepness = link[0] + link[1] / scores.hypot(link[2])
    return miss * steepness * support.unit, 2 * (miss * terms).sum(3), loss
