"""The kinds of new row that a table calls for, each with the split of the rows that scores it."""

from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch

from kernwright.data.names import quote
from kernwright.data.rows.data import Data
from kernwright.data.rows.table import TrainingTable
from kernwright.fit import tuning
from kernwright.fit.folds import find_copies
from kernwright.fit.structure import entities, evidence, times
from kernwright.fit.structure.entities import Entities
from kernwright.model.fitted import Fold
from kernwright.model.variants import LATER, NEW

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
        every, codes = tuple(range(len(data.features))), entities.codes_of(*data.x.numpy().T)
        copied = Entities("rows that are no copy of a training row", codes, every, copies=True)
    if copies_only or len(data) < _FEWEST_ROWS:
        return Found(copied)
    # An entity's copies lie within it, so it holds them out together too.
    tested = islice(entities.candidates(data, table.ignored), _MOST_TESTED)
    entity = next((it for it in tested if evidence.entities_matter(data, it)), copied)
    dated = times.candidates(data)[:_MOST_TESTED]
    return Found(entity, next((j for j in dated if evidence.time_matters(data, data.x[:, j])), None))


def familiar_folds(data: Data, folds: list[Fold], keys: tuple[int, ...]) -> list[Fold]:
    """Random folds, whose query rows are only those of an entity that the support rows hold."""
    codes, kept = torch.from_numpy(entities.codes_of(*data.x[:, keys].numpy().T)), []
    for fold in folds:
        known = torch.isin(codes[fold.query], codes[fold.support])
        kept += [Fold(torch.cat([fold.support, fold.query[~known]]), fold.query[known])] * bool(known.any())
    return kept
