"""Choosing derived columns by a score test on a first kernel's leave-one-out gradients.

Each candidate is cut into quantile bins. The sum over bins of (Σ gradient)² / Σ variance is chi-squared if
the candidate explains nothing that the kernel missed. Those that pass a Bonferroni bound are kept in turn.
"""

import math
from functools import partial
from itertools import combinations, product

import torch
from scipy.stats import chi2
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.fit import tuning
from kernwright.fit.trials import FoldRows
from kernwright.kernels.base import Kernel
from kernwright.kernels.encoding import MAX_LEVELS
from kernwright.kernels.in_context.gradients import factor, neighbourhoods
from kernwright.kernels.in_context.kernel import InContext
from kernwright.linalg.leave_one_out import LeaveOut
from kernwright.linalg.tiles import spans
from kernwright.losses import loss_for
from kernwright.model.encoder import ARITHMETIC, CENTRE, CROSS, Derived, slots
from kernwright.runtime.threads import run_tasks, side_by_side

_BLOCK, _BLOCKS = 320, 8  # Each row is predicted from the others in a block of its neighbours.
_MOST_VALUES = 5_000_000  # Candidates times rows.
_FEW_ROWS = 256  # That set the bins, and that the kernel learns on.
_FEWEST_IN_A_MEAN = 5
_MOST_OUTPUTS = 4


def with_chosen_columns(folds: list[FoldRows]) -> list[FoldRows]:
    """Each fold with the columns that its own support rows choose. If the first has none, none looks."""
    if folds[0].n_support < tuning.DERIVED_FROM or not (first := choose_derived(folds[0].support)):
        return folds
    others = run_tasks([partial(choose_derived, rows.support) for rows in folds[1:]])
    return [rows.with_derived(own) for rows, own in zip(folds, [first, *others], strict=True)]


def choose_derived(support: Data) -> tuple[Derived, ...]:
    """The columns that explain what a quickly learned kernel misses on these rows."""
    if sum(feature.role in ("value", "trend") for feature in support.features) < 2:
        return ()
    (kernel := InContext(rounds=3)).prepare(support.sample(_FEW_ROWS))  # More rounds would hide a ratio.
    rows, gradient, curvature = _left_out(kernel, kernel.ridge_, support)
    bins = int(min(16, max(4, len(rows) ** 0.5 / 3)))
    parents = _parents(rows, bins)
    if not (candidates := _candidates(rows, parents)):
        return ()
    batches = [candidates[part] for part in spans(len(candidates), 128)]
    codes = torch.cat(side_by_side(partial(_binned, rows, bins=bins), batches))

    def absorb(code: Tensor) -> None:
        """Take a James-Stein step of one constant for each bin, so that nothing else is credited with it."""
        sums, mass, spread = (_by_bin(code[None], it)[0] for it in (gradient, curvature, gradient.square()))
        statistic = (sums.square() / (spread + 1e-9)).sum()
        shrinking = (1 - (spread > 0).sum() / statistic).nan_to_num().clamp(min=0)
        gradient.sub_(shrinking * (sums / (mass + 5 * curvature.mean(0)))[code.long()] * curvature)

    # What one column explains alone is no pair's doing.
    for code in _quantile_bins(rows.x[:, parents].T, bins):
        absorb(code)
    chosen = list[Derived]()
    while len(chosen) < min(tuning.MOST_DERIVED, len(candidates)):
        variance = gradient.square() if rows.labels is None else (gradient.square() + curvature) / 2 + 1e-3
        sums, spread = _by_bin(codes, gradient), _by_bin(codes, variance)
        statistic = (sums.square() / (spread + 5 * variance.mean(0) + 1e-12)).sum((1, 2))
        freedom = ((spread > 0).sum((1, 2)) - gradient.shape[1]).clamp(min=1)
        chance = torch.from_numpy(chi2.logsf(statistic, freedom)).clamp(min=-1e4) - 1e-9 * statistic
        if chance[best := int(chance.argmin())] > math.log(tuning.DERIVED_LEVEL / len(candidates)):
            break
        chosen.append(candidates[best])
        absorb(codes[best])
        codes[best] = 0
    return tuple(chosen)


def _left_out(kernel: Kernel, ridge: float, support: Data) -> tuple[Data, Tensor, Tensor]:
    """Some rows, with the loss's negative gradient and curvature (n, t) at their left-out predictions."""
    pool = loss_for(support).working(support.sample(4 * _BLOCK * _BLOCKS))
    z, groups = kernel.embed_all(pool.x), pool.groups if pool.times is None else pool.parts(24)
    blocks = neighbourhoods(z.float(), _BLOCK, _BLOCKS, pool.generator())

    def residuals(block: Tensor) -> Tensor:
        gram, ridges = kernel.block(z[block], z[block]), ridge / pool.weights()[block]
        inverse = torch.cholesky_inverse(factor(gram, ridges))
        coef = inverse @ (pool.y[block] - pool.mean())
        return LeaveOut(inverse, coef, None if groups is None else groups[block]).residuals

    rows, gradient = pool.take(blocks.ravel()), torch.cat(side_by_side(residuals, blocks))
    guess, loss = rows.y - gradient, loss_for(rows)
    if rows.labels is None:
        gradient = (gradient * rows.weights()[:, None].sqrt() / rows.spread())[:, :_MOST_OUTPUTS]
        gradient = gradient.clamp(*gradient.quantile(gradient.new_tensor([0.005, 0.995]), 0))
        return rows, gradient / (gradient.std() + 1e-300), torch.ones_like(gradient)
    raw = loss.calibrate(guess, False, rows, loss.baseline(rows))(guess)
    hardest = loss.curvature(raw, rows.y).sum(0).argsort(descending=True)
    hardest = hardest[: min(_MOST_OUTPUTS, raw.shape[1] - 1)]
    return rows, -loss.gradient(raw, rows.y)[:, hardest], loss.curvature(raw, rows.y)[:, hardest]


def _parents(rows: Data, bins: int) -> list[int]:
    """The user's own columns that may be paired: of too many, those most closely tied to the target."""
    signs = rows.task.monotone or (0,) * len(rows.features)
    own = [j for j, it in enumerate(rows.features) if it.role in ("value", "trend") and not signs[j]]
    most = int((_MOST_VALUES / len(rows) / 2) ** 0.5)
    if len(own) <= most:
        return own
    codes, y = _quantile_bins(rows.x[:, own].T, bins), (rows.y - rows.mean())[:, :_MOST_OUTPUTS]
    explained = (_by_bin(codes, y).square() / (_by_bin(codes, torch.ones_like(y)) + 5)).sum((1, 2))
    return sorted(own[k] for k in explained.topk(most).indices.tolist())


def _candidates(rows: Data, parents: list[int]) -> list[Derived]:
    levels = {j: rows.features[j].levels for j in parents if rows.features[j].levels > 2}
    numbers = [j for j in parents if not rows.features[j].levels and len(rows.x[:_FEW_ROWS, j].unique()) > 4]
    found = [Derived(operation, a, b) for a, b in combinations(numbers, 2) for operation in ARITHMETIC]
    for a, b in combinations(levels, 2):
        if (size := levels[a] * levels[b]) <= MAX_LEVELS:
            table = torch.arange(size, dtype=torch.float64).view(levels[a], -1)
            found.append(Derived(CROSS, a, b, torch.nn.functional.pad(table, (0, 1, 0, 1), value=-1)))
    for a, b in product(numbers, levels):
        known = ~rows.x[:, a].isnan()
        values, places = rows.x[known, a], slots(rows.x[known, b], levels[b] + 1)
        counts, sums = (places.bincount(weights, levels[b] + 1) for weights in (None, values))
        found.append(
            Derived(CENTRE, a, b, torch.where(counts >= _FEWEST_IN_A_MEAN, sums / counts, values.mean()))
        )
    return found


def _binned(rows: Data, candidates: list[Derived], bins: int) -> Tensor:
    x = rows.x.T.contiguous().T  # Each column is then one run.
    values = torch.stack([each(x) for each in candidates])
    codes = _quantile_bins(values, bins)
    crossed = torch.tensor([each.operation == CROSS for each in candidates])
    codes[crossed] = (values[crossed] + 1).to(codes.dtype)
    return codes


def _quantile_bins(values: Tensor, bins: int) -> Tensor:
    """For each row of `values` (k, n), bins from 0. Gaps, and the commonest value, have bins of their own."""
    values = values.float()
    some = values[:, :: max(1, values.shape[1] // _FEW_ROWS)].nan_to_num(torch.inf).sort().values
    places = (some < torch.inf).sum(1, keepdim=True) * torch.arange(1, bins) // bins
    codes = torch.zeros(values.shape, dtype=torch.uint8)
    for edge in some.gather(1, places).T:
        codes += values > edge[:, None]
    distinct_gaps = -torch.arange(1.0, 1 + some.shape[1]) * 1e30
    commonest = torch.where(some < torch.inf, some, distinct_gaps).mode().values
    return codes.masked_fill_(values == commonest[:, None], bins).masked_fill_(values.isnan(), bins + 1)


def _by_bin(codes: Tensor, values: Tensor) -> Tensor:
    """The sums of `values` (n, t) over each bin of each row of `codes` (k, n): (k, bins, t)."""
    size, values = int(codes.max()) + 1, values.float()
    sums = torch.zeros(values.shape[1], len(codes), size)
    for part in spans(len(codes), 256):
        index = codes[part].long()
        for total, column in zip(sums, values.T.contiguous(), strict=True):
            total[part].scatter_add_(1, index, column.expand_as(index))
    return sums.permute(1, 2, 0).double()
