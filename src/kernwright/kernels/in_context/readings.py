"""What one solve of the support rows says about every number in the kernel.

A reading of a number θ is Σ_ij M_ij ∂K_ij/∂θ, for three symmetric matrices M. With P = (K + ridge)⁻¹:

- *evidence*: P y yᵀ P / level - P, twice the slope of the marginal likelihood at its best scale;
- *left out*: how fast the loss of each row's guess from the other rows falls;
- *cost*: P, the freedom that θ uses up.

A reading is a sum over rows. The sum of its terms' squares is kept too, and tells a trend from one odd row.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from kernwright.errors import InputError
from kernwright.kernels.in_context.form import MOST_SWELL, Form, Parts, Points, spread_out, totals
from kernwright.kernels.in_context.support import Support
from kernwright.runtime.threads import checkpoint

SOLVE_FACTS = 8
LOWEST_RIDGE = 1e-5  # Of the mean diagonal: what a float32 factor can bear.


@dataclass(frozen=True)
class Readings:
    """Tensors that start with (2, 3): the sums and the sums of squares, of the three readings."""

    atoms: Tensor  # (2, 3, 4, a) in the logarithms of warp, rough and cut, and in swell
    slots: Tensor  # (2, 3, 2, s) in the logarithms of relevance and line
    scalars: Tensor  # (2, 3, 10) see `read`
    pairs: Tensor  # (2, 3, 2, k, k) in a symmetric step of the mix: along the basis, and along `axes`
    axes: Tensor  # (k, k) the principal axes of the mixed rows
    covariance: Tensor  # (2, k, k) of the mixed rows: along the basis, and along `axes`
    agreement: Tensor  # (a,) how far all blocks together ask for a term in each atom; about 1 by chance
    facts: Tensor  # (SOLVE_FACTS,)


class Weighing(NamedTuple):
    """The outcome of solving b blocks of m rows."""

    matrices: Tensor  # (3, b, m, m)
    coef: Tensor  # (b, m, t) over the root of the level
    link: Tensor  # (3, b, m) each row's left-out reading in the logarithms of the link's numbers
    facts: Tensor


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
        centred = z[rows] - z[rows].mean(0)
        along = centred @ (centred.T @ torch.randn(len(rows), generator=generator))
        rows, half = rows[along.argsort(stable=True)], len(marks) // 2
        return divide(rows[: half * length], marks[:half]) + divide(rows[half * length :], marks[half:])

    return torch.stack(divide(torch.randperm(len(z), generator=generator)[: count * length], wanted))


def factor(gram: Tensor, ridge: Tensor) -> Tensor:
    """The Cholesky factors of Gram matrices with `ridge` on their diagonals."""
    for jitter in (0, 1e-4, 1e-3, 1e-2):  # Jitter only blurs a reading. The model's own solve has none.
        system = gram.clone()
        system.diagonal(dim1=-2, dim2=-1).mul_(1 + jitter).add_(ridge)
        lower, failed = torch.linalg.cholesky_ex(system.mT)
        if not failed.any():
            return lower
    raise InputError("The in_context kernel cannot be solved on these rows: its Gram matrix is not finite.")


@torch.no_grad()
def read(support: Support, form: Form, ridge: Tensor, link: Tensor, blocks: Tensor) -> Readings:
    """Solve each of the `blocks` (b, m) of rows, and add up their readings.

    The scalars are in the logarithms of radial_gain, product_gain, half_power, plane, level, the ridge and
    the link's three numbers, and last in a step of swell along the support's tilt.
    """
    checkpoint()
    rows = form.points(support.atoms[blocks])
    parts = form.parts(rows, rows)
    gram, ridges = form.block(parts, rows, rows), ridge / support.weight[blocks]
    floor = LOWEST_RIDGE * gram.diagonal(dim1=1, dim2=2).mean()
    found = _weigh(support, blocks, factor(gram, ridges + floor), ridges, link)
    by_ridge = found.matrices.diagonal(dim1=2, dim2=3) * ridges
    matrices = found.matrices.mul_(rows.amplitude * rows.amplitude.mT)

    along_atoms = matrices @ rows.atoms
    along_warped = totals(along_atoms * form.warp, form.slot, len(form.line))
    along_mixed = matrices @ rows.mixed
    by_rough, by_line = along_atoms.mul_(rows.atoms), along_warped * rows.warped * form.line
    by_plane, by_level = (along_mixed * rows.mixed).sum(3) * form.plane, matrices.sum(3) * form.level

    weighed = matrices * parts.product
    by_product = weighed.sum(3)
    by_cut = (weighed @ rows.atoms).addcmul_(by_product[..., None], rows.atoms, value=-1).mul_(rows.atoms)

    by_radial, by_power, by_mixed = _through_distances(matrices.mul_(parts.radial), parts, rows, form)
    by_mixed.add_(along_mixed, alpha=2 * float(form.plane))
    by_within = by_mixed @ form.basis
    by_warped = (by_mixed + (by_within @ form.mix.T - by_within) @ form.basis.T) * form.relevance
    by_warp = spread_out(by_warped + 2 * form.line * along_warped, form.slot).mul_(rows.atoms)

    by_gain = by_radial + by_product + by_rough @ form.rough + by_line.sum(3) + by_plane + by_level
    by_swell = 2 * by_gain * (1 - (rows.amplitude[..., 0].log() / MOST_SWELL).square())
    by_link = by_ridge.new_zeros(3, *by_ridge.shape)
    by_link[:, 1] = found.link
    by_scalar = [by_radial, by_product, by_power, by_plane, by_level, by_ridge, *by_link]
    by_scalar.append(by_swell * (rows.atoms @ support.tilt))

    per_atom = [_sums(by_warp, form.warp), _sums(by_rough, form.rough), _sums(by_cut, 2 * form.cut)]
    every_atom, every_swell = rows.atoms.flatten(0, 1), by_swell.flatten(1)
    per_atom.append(torch.stack([every_swell @ every_atom, every_swell.square() @ every_atom.square()]))
    scores = every_atom.T @ (found.coef * rows.amplitude).flatten(0, 1)
    return Readings(
        torch.stack(per_atom, 2),
        torch.stack([_sums(by_warped * rows.warped), _sums(by_line)], 2),
        _sums(torch.stack(by_scalar, 3)),
        *_pairs((rows.mixed @ form.basis).flatten(0, 1), by_within.flatten(1, 2)),
        scores.square().sum(1) / (per_atom[1][0, 2] / form.rough + 1e-3).abs(),
        found.facts,
    )


def _sums(terms: Tensor, scale: Tensor | float = 1.0) -> Tensor:
    """Rows' terms (3, b, m, p), times `scale`, as their sum and their sum of squares: (2, 3, p)."""
    terms = terms.flatten(1, 2)
    return torch.stack([terms.sum(1) * scale, terms.square_().sum(1) * scale**2])


def _through_distances(weighed: Tensor, parts: Parts, rows: Points, form: Form) -> tuple[Tensor, ...]:
    """From M ∘ radial: each row's terms in the logarithms of the gain and the power, and in its own z."""
    by_gain = weighed.sum(3)
    by_power = (weighed.mul_(parts.raised) * parts.log).sum(3) * -form.half_power
    weighed.div_(parts.squared).diagonal(dim1=2, dim2=3).zero_()
    z = rows.mixed - rows.mixed.mean(1, keepdim=True)
    return by_gain, by_power, (weighed @ z - weighed.sum(3, keepdim=True) * z) * (4 * form.half_power)


def _pairs(within: Tensor, by_within: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    covariance = within.T @ within / len(within)
    axes = torch.linalg.eigh(covariance.double()).eigenvectors.to(within.dtype)
    at, by = torch.stack([within, within @ axes]), torch.stack([by_within, by_within @ axes], 1)
    pairs = torch.stack([at.mT @ by, at.square().mT @ by.square()])
    return (pairs + pairs.mT) / 2, axes, torch.stack([covariance, axes.T @ covariance @ axes])


def _weigh(support: Support, blocks: Tensor, lower: Tensor, ridges: Tensor, link: Tensor) -> Weighing:
    # With B the inverse's entries within each group, the left-out residuals are r = B⁻¹ P y. For
    # u = -B⁻¹ ∂loss/∂guess, the loss falls in K by P u (P y)ᵀ - P (u rᵀ within groups) P.
    y, weight = support.y[blocks], support.weight[blocks][..., None]
    inverse = torch.cholesky_inverse(lower).mT
    coef = inverse @ y
    diagonal = inverse.diagonal(dim1=1, dim2=2)[..., None]
    if support.groups is None:
        residual = coef / diagonal
        pull, by_link, loss = _pull(support, y, residual, weight, link)
        pull = pull / diagonal
        inner = inverse * (pull * residual).sum(2)[:, None]
    else:
        together = support.groups[blocks][..., None] == support.groups[blocks][:, None]
        within = factor(inverse * together, 1e-5 * diagonal[..., 0])
        residual = torch.cholesky_solve(coef, within)
        pull, by_link, loss = _pull(support, y, residual, weight, link)
        pull = torch.cholesky_solve(pull, within)
        crossed = (pull @ residual.mT).mul_(together)
        inner = inverse @ (crossed + crossed.mT) / 2
    level = (coef * y).sum(2).mean().clamp(min=0) + 1e-6
    pulled = inverse @ pull
    matrices = inverse.new_empty(3, *inverse.shape)
    torch.baddbmm(inverse, coef / level, coef.mT, beta=-1, out=matrices[0])
    both_ways = torch.cat([pulled, coef], 2) @ torch.cat([coef, pulled], 2).mT
    torch.baddbmm(both_ways, inner, inverse, alpha=-2, out=matrices[1])
    matrices[2] = inverse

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
    return Weighing(matrices, coef / level.sqrt(), by_link, torch.stack(facts))


def _pull(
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
