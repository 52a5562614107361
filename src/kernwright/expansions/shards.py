"""Cells too large for memory, sharded into files by region and loaded on demand."""

import hashlib
import shutil
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from kernwright.errors import InputError
from kernwright.expansions.base import Expansion
from kernwright.expansions.cells import evaluate_cell, route, runs_of
from kernwright.kernels.base import Kernel
from kernwright.runtime.records import record

_KEPT_BYTES = 256_000_000  # The size of the LRU cache of shards.


@dataclass(frozen=True)
class Shard:
    """Some cells, with the fields of a `CellExpansion`."""

    centers: Tensor  # (m, d)
    members: Tensor  # (s,)
    bounds: Tensor  # (k + 1,)
    dual_coef: Tensor  # (s, t)

    def __call__(self, kernel: Kernel, x: Tensor, cells: Tensor) -> Tensor:
        """The value (n, t) at each row of `x` of the cell that `cells` (n,) names for it."""
        out = self.dual_coef.new_empty(len(x), self.dual_coef.shape[1])
        for run, rows in runs_of(cells, self.bounds):
            out[rows] = evaluate_cell(kernel, self.centers[self.members[run]], self.dual_coef[run], x, rows)
        return out


class Folder:
    """Shards on disk, each named for its SHA-256. Without a path, in a temporary folder that it owns."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path or Path(tempfile.mkdtemp(prefix="kernwright-cells-"))
        if path is None:
            weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return Folder, (self.path,)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Folder":
        return self  # So that a copied model keeps a temporary folder alive.

    def file(self, digest: str) -> Path:
        """Where a shard lies."""
        return self.path / f"{digest}.safetensors"

    def write(self, shard: Shard) -> str:
        """Keep `shard`, and return its digest."""
        content = save({name: values.contiguous() for name, values in vars(shard).items()})
        digest = hashlib.sha256(content).hexdigest()
        self.file(digest).write_bytes(content)
        return digest

    def content(self, digest: str) -> bytes:
        """A shard's file, checked against its name."""
        try:
            content = self.file(digest).read_bytes()
        except OSError as fault:
            raise InputError(
                f"Cannot read the model's cells in {self.file(digest)}: {fault.strerror}."
            ) from fault
        if hashlib.sha256(content).hexdigest() != digest:
            raise InputError(f"{self.file(digest)} is damaged: its contents do not match its checksum.")
        return content


@dataclass(frozen=True)
class Visits:
    """The (row, cell) pairs of a prediction with their blending weights, sorted by shard."""

    rows: Tensor  # (v,)
    cells: Tensor  # (v,) numbered within their shards
    shares: Tensor  # (v,)
    counts: list[int]  # The number of pairs in each shard.

    def by_shard(self) -> list[tuple[Tensor, Tensor]]:
        """Each shard's rows and cells."""
        return list(zip(self.rows.split(self.counts), self.cells.split(self.counts), strict=True))

    def blend(self, values: list[Tensor], n: int) -> Tensor:
        """Each row's weighted sum (n, t) of its cells' `values`, which come shard by shard."""
        terms = torch.cat(values) * self.shares[:, None]
        return terms.new_zeros(n, terms.shape[1]).index_add_(0, self.rows, terms)


@dataclass(frozen=True, eq=False)
class Routed(Expansion):
    """Routes rows to their cells and shards, wherever the shards are stored."""

    kernel: Kernel
    centroids: Tensor  # (k, e)
    starts: Tensor  # (shards + 1,) each shard's first cell

    def visits(self, x: Tensor) -> Visits:
        """The (row, cell) pairs of `x`, which must not be empty."""
        cells, shares = route(self.kernel, self.centroids, x)
        ordered, order = cells.ravel().sort(stable=True)
        shard = torch.searchsorted(self.starts, ordered, right=True) - 1
        counts = shard.bincount(minlength=len(self.starts) - 1).tolist()
        return Visits(order // cells.shape[1], ordered - self.starts[shard], shares.ravel()[order], counts)


@record("sharded_cells")
@dataclass(frozen=True, eq=False)
class ShardedCells(Routed):
    """The function of a `CellExpansion`, with only the centroids in memory."""

    digests: tuple[str, ...]
    folder: Folder | None = None  # None in a model file, whose own path says where the shards are.
    no_witnesses = "This model's cells are sharded on disk, so it has no witnesses. Use reasons."

    def __call__(self, x: Tensor) -> Tensor:
        if not len(x):
            return self.intercept.repeat(0, 1)
        visits = self.visits(x)
        values = [
            self._recent(k)(self.kernel, x[rows], cells)
            for k, (rows, cells) in enumerate(visits.by_shard())
            if len(rows)
        ]
        return self.intercept + visits.blend(values, len(x))

    def read(self, k: int) -> Shard:
        """Shard `k`, from its file."""
        assert self.folder is not None
        content = self.folder.content(self.digests[k])
        try:
            shard = Shard(**load(content))
            _check(shard, int(self.starts[k + 1] - self.starts[k]), len(self.intercept))
        except (SafetensorError, LookupError, TypeError, ValueError) as fault:
            raise InputError(f"{self.folder.file(self.digests[k])} is damaged: {fault}.") from fault
        return shard

    @cached_property
    def _recent(self) -> Callable[[int], Shard]:
        assert self.folder is not None
        first = self.folder.file(self.digests[0])
        size = first.stat().st_size if first.exists() else _KEPT_BYTES  # `read` names a missing file.
        return lru_cache(max(1, _KEPT_BYTES // max(1, size)))(self.read)


def _check(shard: Shard, cells: int, outputs: int) -> None:
    members, bounds = shard.members, shard.bounds
    kinds = [(part.dtype, part.ndim) for part in (shard.centers, shard.dual_coef, members, bounds)]
    if (
        kinds != 2 * [(torch.float64, 2)] + 2 * [(torch.int64, 1)]
        or shard.dual_coef.shape != (len(members), outputs)
        or len(bounds) != cells + 1
        or (bounds[0], bounds[-1]) != (0, len(members))
        or (bounds.diff() <= 0).any()
        or ((members < 0) | (members >= len(shard.centers))).any()
    ):
        raise ValueError("its cells do not fit the model")
