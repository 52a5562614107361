"""Whether holding out whole entities, or later dates, changes the error.

One solve of a sample gives each row's error twice, exactly: when it alone is left out, and when its entity or
its future is too. A structure matters if the second is clearly larger, or if the second errors of a row's
mates, its entity's other rows or its neighbours in time, would have foretold its own.
"""

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.fit import tuning
from kernwright.fit.structure.entities import Entities
from kernwright.kernels.in_context.kernel import InContext
from kernwright.linalg.leave_one_out import LeaveOut
from kernwright.losses.choice import loss_for

_ROWS = 480
_ROWS_OF_ONE = 12  # Of an entity, unless entities are few.
_RUNS = 16  # Of consecutive rows, so that a sample shows how alike neighbours in time are.
_FUTURES = (0.6, 0.8, 1.0)  # The quantiles of time between which rows are forecast from earlier ones.


def entities_matter(data: Data, entities: Entities) -> bool:
    """Whether rows of entities that a model knows are easier than those of new ones."""
    codes, shuffled = torch.from_numpy(entities.codes), torch.randperm(len(data), generator=data.generator())
    drawn = torch.randperm(int(codes.max()) + 1, generator=data.generator())[codes]
    rows = shuffled[drawn[shuffled].argsort(stable=True)]
    turn = torch.arange(len(rows)) - torch.searchsorted(drawn[rows], drawn[rows])
    rows = rows[turn < max(_ROWS_OF_ONE, _ROWS // len(codes.unique()))][:_ROWS]
    some, ids = (
        data.take(rows),
        [j for j in entities.keys if data.features[j].levels > len(codes.unique()) / 2],
    )
    some.x[:, ids] = 0  # The kernel would learn which ids are alike from their labels, and so foretell them.
    system, y = _system(some)
    inverse, groups = torch.linalg.inv(system), codes[rows]
    familiar, new = (LeaveOut(inverse, inverse @ y, by).residuals for by in (None, groups))
    sure = tuning.STRUCTURE_SURE / (1 + entities.named)
    return _clearly_easier(familiar, new, groups[:, None] == groups, groups, sure)


def time_matters(data: Data, times: Tensor) -> bool:
    """Whether rows within the training span are easier than later ones."""
    shuffled = torch.randperm(len(data), generator=data.generator())
    runs = shuffled[times[shuffled].argsort(stable=True)].tensor_split(_RUNS)
    rows = torch.cat([run[: _ROWS // _RUNS] for run in runs])
    (system, y), when = _system(data.take(rows)), times[rows]
    inverse, later, starts = (
        torch.linalg.inv(system),
        torch.zeros_like(y),
        when.quantile(when.new_tensor(_FUTURES)),
    )
    for start in starts[:-1]:
        past = when < start
        later[~past] = y[~past] - system[~past][:, past] @ torch.linalg.solve(system[past][:, past], y[past])
    scored = when >= starts[0]
    place, familiar = torch.arange(int(scored.sum())), LeaveOut(inverse, inverse @ y).residuals[scored]
    return _clearly_easier(
        familiar, later[scored], (place[:, None] - place).abs() <= 4, place, tuning.STRUCTURE_SURE
    )


def _system(rows: Data) -> tuple[Tensor, Tensor]:
    """K + ridge for the in-context kernel of these rows, and their standardized targets."""
    (kernel := InContext(rounds=4)).prepare(rows)
    rows, z = loss_for(rows).working(rows), kernel.embed_all(rows.x)
    return kernel.block(z, z) + (kernel.ridge_ / rows.weights()).diag(), (
        rows.y - rows.mean()
    ) / rows.spread()


def _clearly_easier(familiar: Tensor, new: Tensor, mates: Tensor, clusters: Tensor, sure: float) -> bool:
    """A one-sided paired t test of the squared errors, in which each cluster counts once."""
    mates = mates.double().fill_diagonal_(0)
    theirs = mates @ new / (mates.sum(1, keepdim=True) + 1)
    slope = ((new * theirs).sum() / theirs.square().sum().clamp(min=1e-300)).clamp(0, 2)
    hard, codes = new.square().sum(1), clusters.unique(return_inverse=True)[1]
    for easy in (familiar.square().sum(1), (new - slope * theirs).square().sum(1)):
        # Roots keep a few huge errors from hiding a steady difference.
        gains = codes.bincount(hard.sqrt() - easy.sqrt())
        steady = gains.mean() > sure * gains.std() / len(gains) ** 0.5
        if steady and hard.sum() > tuning.STRUCTURE_GAIN * easy.sum():
            return True
    return False
