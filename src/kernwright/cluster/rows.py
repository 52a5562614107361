"""A table's labelled rows on the cluster: counted, sampled for the driver, and encoded where they lie."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kernwright.cluster.table import Table
from kernwright.cluster.tasks import Ref, gather, scatter, submit
from kernwright.data.columns.schema import Schema
from kernwright.data.limits import MAX_CLASSES
from kernwright.data.rows.data import Data
from kernwright.data.rows.table import labelled, weights_of
from kernwright.data.rows.targets import Targets, read_targets
from kernwright.errors import InputError
from kernwright.fit.assembly import provenance_of
from kernwright.model import Fold, Training
from kernwright.model.encoder import TargetEncoder, with_target_encoding

_FEWEST_ROWS = 2_000  # With fewer, a fit on one machine cross-validates on every row.
_QUERY_ROWS = 20_000
_SAMPLE_ROWS = 100_000
_SAMPLE_VALUES = 12_000_000


@dataclass(frozen=True)
class Roles:
    """Which columns are what, so that every part of the table is read alike."""

    task: str
    inputs: list[str]
    targets: list[str]
    weight: str | None = None
    classes: np.ndarray | None = None  # The whole table's, once they are known.

    @property
    def answers(self) -> list[str]:
        return [*self.targets, *filter(None, [self.weight])]

    @property
    def columns(self) -> list[str]:
        return [*self.inputs, *self.answers]

    def usable(self, frame: pd.DataFrame) -> np.ndarray:
        """Marks the rows that have a target, and a weight other than 0."""
        # Arrow distinguishes NaN from null, but pandas takes both as missing.
        known = frame[self.targets].notna().all(axis=1)
        if self.weight is not None:
            known &= frame[self.weight].ne(0).fillna(True)
        return known.to_numpy(bool)

    def read_targets(self, frame: pd.DataFrame) -> Targets:
        y = frame[self.targets if len(self.targets) > 1 else self.targets[0]]
        return read_targets(self.task, y, self.targets, self.classes)

    def encode(self, schema: Schema, frame: pd.DataFrame, usable: np.ndarray) -> Data:
        """The rows at the `usable` positions."""
        # A skipped row may hold a class that no other row does.
        y = frame[self.targets].iloc[usable].reindex(frame.index)
        rows = labelled(self.read_targets(y), usable, weights_of(frame.get(self.weight), len(frame)), None)
        return replace(rows, x=torch.from_numpy(schema.encode(frame[self.inputs])[usable]))


@dataclass(frozen=True)
class Sample:
    """The rows that the driver sees: some of the support rows, and then all the query rows."""

    frame: pd.DataFrame  # Indexed by position in the table, which rises within each of the two runs.
    n_support: int
    n_usable: int  # In the whole table.
    distinct: pd.DataFrame  # The first target's distinct values, cut off once too many to be classes.


@dataclass(frozen=True)
class Part:
    """Encoded rows, with their target encodings."""

    data: Data
    positions: Tensor  # (n,) in the table
    query: Tensor  # (n,) bool


@dataclass(frozen=True)
class Rows:
    """The rows to solve on. There are up to two *runs* of them: the support rows, and then all the rows."""

    parts: list[Ref]
    intercepts: Tensor  # (runs, t) each run's mean target
    count: int
    table_rows: int  # With those that were skipped.
    encoder: TargetEncoder  # Of the sampled support rows.
    digests: list[str]  # Of the parts.


def draw_sample(table: Table, roles: Roles, seed: int) -> Sample:
    """Choose the query rows, and the support rows that kernels learn on, uniformly from the usable ones."""
    surveys = table.map(_survey, roles.answers, roles)
    edges = np.cumsum([0, *(count for count, _ in surveys)])
    if (n := int(edges[-1])) < _FEWEST_ROWS:
        raise InputError(
            f"A cluster needs at least {_FEWEST_ROWS:,} rows with a target, but the table has {n:,}. "
            "Fit it on one machine."
        )
    room = max(_FEWEST_ROWS, _SAMPLE_VALUES // len(table.names))
    n_query = min(n // 5, _QUERY_ROWS, room // 2)
    drawn = np.random.default_rng(seed).choice(n, min(n, n_query + _SAMPLE_ROWS, room), replace=False)
    ranks = np.sort(drawn)
    picks = zip(table.parts, np.split(ranks, np.searchsorted(ranks, edges[1:-1])), edges[:-1], strict=True)
    refs = [submit(*part.task(_pick, roles.columns), roles, own - start) for part, own, start in picks]
    frame, query = pd.concat(gather(refs)), np.isin(ranks, drawn[:n_query])
    distinct = pd.concat([values for _, values in surveys]).drop_duplicates()
    return Sample(frame.iloc[query.argsort(stable=True)], len(frame) - n_query, n, distinct)


def _survey(frame: pd.DataFrame, roles: Roles) -> tuple[int, pd.DataFrame]:
    usable = roles.usable(frame)
    return int(usable.sum()), frame.loc[usable, roles.targets[:1]].drop_duplicates()[: MAX_CLASSES + 1]


def _pick(frame: pd.DataFrame, roles: Roles, ranks: np.ndarray) -> pd.DataFrame:
    return frame.iloc[np.flatnonzero(roles.usable(frame))[ranks]]


def distribute(
    table: Table, roles: Roles, sample: Sample, data: Data, schema: Schema, *, refit: bool
) -> Rows:
    """Encode every part. `data` is the sample, encoded. Without `refit`, the query rows are left out."""
    extended, means = with_target_encoding(data, sample.n_support)
    means = means.refitted(extended.take(slice(sample.n_support)))
    positions = torch.tensor(sample.frame.index.to_numpy())
    query = torch.arange(len(data)) >= sample.n_support
    added = extended.x[:, len(data.features) :]
    like = replace(extended.take(torch.arange(0)), weight=None)
    refs = []
    for part in table.parts:
        own = (positions >= part.rows.start) & (positions < part.rows.stop)
        drawn = Part(replace(like, x=added[own]), positions[own], query[own])
        refs.append(scatter(2, *part.task(_encode, roles.columns), roles, schema, means, drawn, refit))
    accounts = gather([account for _, account in refs])
    filled = [(part, account) for (part, _), account in zip(refs, accounts, strict=True) if account]
    counts, sums, digests = zip(*(account for _, account in filled), strict=True)
    total = torch.stack(sums).sum(0)[: 1 + refit]
    intercepts = total[:, :-1] / total[:, -1:]
    return Rows([part for part, _ in filled], intercepts, sum(counts), len(table), means, list(digests))


def _encode(
    frame: pd.DataFrame, roles: Roles, schema: Schema, means: TargetEncoder, drawn: Part, refit: bool
) -> tuple[Part | None, tuple[int, Tensor, str] | None]:
    """The encoded part; and its row count, each run's weighted target sums and total weight, and its hash."""
    if not len(usable := np.flatnonzero(roles.usable(frame))):
        return None, None
    data = roles.encode(schema, frame, usable)
    digest = provenance_of(data)["data_sha256"]
    positions, x = torch.from_numpy(usable + frame.index[0]), means(data.x)
    at = torch.searchsorted(positions, drawn.positions)
    # The sampled rows' labels made the target encodings, so those rows take the cross-fitted ones.
    x[at, data.x.shape[1] :] = drawn.data.x
    query = torch.zeros(len(x), dtype=torch.bool).index_put_((at,), drawn.query)
    data = replace(drawn.data, x=x, y=data.y, labels=data.labels, weight=data.weights())
    runs = torch.stack([data.weights() * ~query, data.weights()])
    sums = torch.cat([runs @ data.y, runs.sum(1, keepdim=True)], 1)
    if not refit:
        data, positions, query = data.take(~query), positions[~query], query[~query]
    return (Part(data, positions, query), (len(data), sums, digest)) if len(data) else (None, None)


def gather_rows(sample: Training, rows: Rows) -> tuple[Training, Tensor]:
    """Every training row, support rows first, and the place among them of each position in the table."""
    [fold] = sample.held_out.folds
    parts: list[Part] = gather(rows.parts)
    positions = torch.cat([*(part.positions[~part.query] for part in parts), sample.positions[fold.query]])
    query = sample.data.take(fold.query)
    # Parts are let go one by one, so that the rows are held twice at most.
    supports = []
    while parts:
        part = parts.pop(0)
        supports.append(part.data.take(~part.query))
    data = Data.join([*supports, replace(query, weight=query.weights())])
    data = replace(data, weight=None) if (data.weights() == 1).all() else data
    n_support, every = len(data) - len(query), torch.arange(len(data))
    place: Tensor = torch.empty(sample.table_rows, dtype=torch.int64).index_copy_(0, positions, every)
    held_out = replace(sample.held_out, folds=(Fold(every[:n_support].clone(), every[n_support:].clone()),))
    n_solved = n_support if sample.n_solved else 0
    return Training(data, positions, positions.numpy(), held_out, sample.table_rows, n_solved), place


def stream(seed: int, *path: int) -> torch.Generator:
    """The random stream of one task, the same however often it is run."""
    return torch.Generator().manual_seed(int(np.random.SeedSequence([seed, *path]).generate_state(1)[0]))
