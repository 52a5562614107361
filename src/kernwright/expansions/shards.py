"""Cells too large for memory, sharded into files by region and loaded on demand."""

import hashlib
import shutil
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from kernwright.errors import InputError
from kernwright.expansions.base import KernelBased
from kernwright.expansions.cells import evaluate_cell, route, runs_of
from kernwright.kernels.base import Kernel
from kernwright.runtime.records import record

_KEPT_BYTES = 256_000_000  # The size of the LRU cache of shards.


class Visits(NamedTuple):
    """What a prediction asks of one shard: a line for each pair of a row and a cell that it blends."""

    rows: Tensor  # (v,) positions among the rows being predicted
    x: Tensor  # (v, d) those rows
    cells: Tensor  # (v,) numbered within the shard
    shares: Tensor  # (v,) the blending weights


@dataclass(frozen=True)
class Shard:
    """Some cells, with the fields of a `CellExpansion`."""

    centers: Tensor  # (m, d)
    members: Tensor  # (s,)
    bounds: Tensor  # (k + 1,)
    dual_coef: Tensor  # (s, t)

    def __call__(self, kernel: Kernel, visits: Visits) -> Tensor:
        """Each visit's term (v, t) in the prediction for its row."""
        out = self.dual_coef.new_empty(len(visits.x), self.dual_coef.shape[1])
        for run, own in runs_of(visits.cells, self.bounds):
            centers = self.centers[self.members[run]]
            out[own] = evaluate_cell(kernel, centers, self.dual_coef[run], visits.x, own)
        return out * visits.shares[:, None]

    def for_outputs(self, columns: slice) -> "Shard":
        """The same cells, with only these columns of the coefficients."""
        return replace(self, dual_coef=self.dual_coef[:, columns].contiguous())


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


@dataclass(frozen=True, eq=False)
class Routed(KernelBased):
    """Routes rows to their cells and shards, wherever the shards are stored."""

    centroids: Tensor  # (k, e)
    starts: Tensor  # (shards + 1,) each shard's first cell

    def visits(self, x: Tensor) -> list[Visits]:
        """What each shard must compute for the encoded rows `x`, which must not be empty."""
        cells, shares = route(self.kernel, self.centroids, x)
        shards = torch.searchsorted(self.starts, cells.ravel(), right=True) - 1
        found = []
        for start, picks in zip(self.starts[:-1], grouped(shards, len(self.starts) - 1), strict=True):
            rows = picks // cells.shape[1]
            found.append(Visits(rows, x[rows], cells.ravel()[picks] - start, shares.ravel()[picks]))
        return found


def grouped(codes: Tensor, count: int) -> tuple[Tensor, ...]:
    """The positions of each of `count` codes, in ascending order."""
    return codes.int().argsort(stable=True).split(codes.bincount(minlength=count).tolist())


@record("sharded_cells")
@dataclass(frozen=True, eq=False)
class ShardedCells(Routed):
    """The function of a `CellExpansion`, with only the centroids in memory."""

    digests: tuple[str, ...]
    folder: Folder | None = None  # None in a model file, whose own path says where the shards are.
    no_witnesses = "This model's cells are sharded on disk, so it has no witnesses. Use reasons."

    def __call__(self, x: Tensor) -> Tensor:
        out = self.intercept.repeat(len(x), 1)
        for k, visits in enumerate(self.visits(x) if len(x) else ()):
            if len(visits.rows):
                out.index_add_(0, visits.rows, self._recent(k)(self.kernel, visits))
        return out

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
