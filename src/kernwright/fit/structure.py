"""Finding what makes a row familiar: a repeating entity, copies of rows, or an order in time.

One solve of a sample gives each row's error twice, exactly: when it alone is left out, and when its entity or
its future is too. A structure matters if the second is clearly larger, or if the second errors of a row's
mates, its entity's other rows or its neighbours in time, would have foretold its own.
"""

from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from kernwright.data.names import quote
from kernwright.data.rows.data import Data
from kernwright.data.rows.table import TrainingTable
from kernwright.fit import tuning
from kernwright.fit.candidates import Entities, codes_of, entity_candidates, time_candidates
from kernwright.fit.folds import find_copies
from kernwright.kernels.in_context.kernel import InContext
from kernwright.linalg.leave_one_out import LeaveOut
from kernwright.losses import loss_for
from kernwright.model.fitted import Fold
from kernwright.model.variants import LATER, NEW

_ROWS = 480
_ROWS_OF_ONE = 12  # Of an entity, unless entities are few.
_RUNS = 16  # Of consecutive rows, so that a sample shows how alike neighbours in time are.
_FUTURES = (0.6, 0.8, 1.0)  # The quantiles of time between which rows are forecast from earlier ones.

_FEWEST_ROWS = 30
_MOST_TESTED = 2  # Candidates for the entity, and for the time. Each test costs a tenth of a small fit.


@dataclass(frozen=True)
class Found:
    """What makes a row of this table familiar."""

    entities: Entities | None = None
    time: int | None = None  # A feature.

    def tells_familiar_rows(self) -> bool:
        """Whether familiar rows can be recognized, and are common enough for a model of their own."""
        if self.entities is None:
            return True
        if self.entities.copies and self.time is None:
            sizes = np.bincount(self.entities.codes)
            return bool(sizes[sizes > 1].sum() >= tuning.COMMON_COPIES * sizes.sum())
        return bool(self.entities.keys)

    def cases(self, table: TrainingTable) -> dict[int, tuple[str, TrainingTable]]:
        """For `NEW` entities and `LATER` dates: the name of such rows, and the table set to hold them out."""
        data, found = table.data, {}
        if self.entities is not None:
            grouped = replace(data, groups=torch.from_numpy(self.entities.codes))
            found[NEW] = (
                self.entities.name,
                replace(table, data=grouped.with_task(copies=self.entities.copies)),
            )
        if self.time is not None:
            schema = table.schema.ordered_by(data.features[self.time].column)
            timed = replace(data, features=schema.features, times=data.x[:, self.time].clone())
            found[LATER] = f"later values of {quote(schema.time)}", replace(table, schema=schema, data=timed)
        return found


def find_structure(table: TrainingTable, *, copies_only: bool) -> Found:
    """The entity and the time whose holding out changes the error, if any do. Copies count as an entity."""
    data, copied = table.data, None
    if find_copies(data) is not None:
        every, codes = tuple(range(len(data.features))), codes_of(*data.x.numpy().T)
        copied = Entities("rows that are no copy of a training row", codes, every, copies=True)
    if copies_only or len(data) < _FEWEST_ROWS:
        return Found(copied)
    # An entity's copies lie within it, so it holds them out together too.
    tested = islice(entity_candidates(data, table.ignored), _MOST_TESTED)
    entity = next((it for it in tested if entities_matter(data, it)), copied)
    dated = time_candidates(data)[:_MOST_TESTED]
    return Found(entity, next((j for j in dated if time_matters(data, data.x[:, j])), None))


def familiar_folds(data: Data, folds: list[Fold], keys: tuple[int, ...]) -> list[Fold]:
    """Random folds, whose query rows are only those of an entity that the support rows hold."""
    codes, kept = torch.from_numpy(codes_of(*data.x[:, keys].numpy().T)), []
    for fold in folds:
        known = torch.isin(codes[fold.query], codes[fold.support])
        kept += [Fold(torch.cat([fold.support, fold.query[~known]]), fold.query[known])] * bool(known.any())
    return kept


def entities_matter(data: Data, entities: Entities) -> bool:
    """Whether rows of entities that a model knows are easier than those of new ones."""
    codes, shuffled = torch.from_numpy(entities.codes), torch.randperm(len(data), generator=data.generator())
    drawn = torch.randperm(int(codes.max()) + 1, generator=data.generator())[codes]
    rows = shuffled[drawn[shuffled].argsort(stable=True)]
    turn = torch.arange(len(rows)) - torch.searchsorted(drawn[rows], drawn[rows])
    rows = rows[turn < max(_ROWS_OF_ONE, _ROWS // len(codes.unique()))][:_ROWS]
    some = data.take(rows)
    ids = [j for j in entities.keys if data.features[j].levels > len(codes.unique()) / 2]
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
    inverse, later = torch.linalg.inv(system), torch.zeros_like(y)
    starts = when.quantile(when.new_tensor(_FUTURES))
    for start in starts[:-1]:
        past = when < start
        later[~past] = y[~past] - system[~past][:, past] @ torch.linalg.solve(system[past][:, past], y[past])
    scored = when >= starts[0]
    place, familiar = torch.arange(int(scored.sum())), LeaveOut(inverse, inverse @ y).residuals[scored]
    neighbours = (place[:, None] - place).abs() <= 4
    return _clearly_easier(familiar, later[scored], neighbours, place, tuning.STRUCTURE_SURE)


def _system(rows: Data) -> tuple[Tensor, Tensor]:
    """K + ridge for the in-context kernel of these rows, and their standardized targets."""
    (kernel := InContext(rounds=4)).prepare(rows)
    rows, z = loss_for(rows).working(rows), kernel.embed_all(rows.x)
    system = kernel.block(z, z) + (kernel.ridge_ / rows.weights()).diag()
    return system, (rows.y - rows.mean()) / rows.spread()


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
