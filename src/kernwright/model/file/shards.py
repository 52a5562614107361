"""A large model's cells, kept in a folder beside its file: m.kw.cells for m.kw."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernwright.data.files import atomic_write
from kernwright.errors import InputError
from kernwright.expansions.shards import Folder, ShardedCells
from kernwright.model import Machine, Model

_DIGEST = re.compile(r"[0-9a-f]{64}")


@contextmanager
def saving_shards(model: Model, path: str | os.PathLike[str]) -> Iterator[Model]:
    """Write any shards, and yield the model as its file holds it.

    An old model's shards go only once the block has replaced its file, so one of the two is always whole.
    Shards beside no file stay: their model may have been renamed.
    """
    folder, before = _beside(path), _held(_beside(path))
    sources = {digest: cells.folder for cells in _sharded(model) for digest in cells.digests}
    kept, orphans = before, set() if Path(path).expanduser().exists() else before
    try:
        if sources:
            if not folder.path.parent.is_dir():
                raise InputError(f"Cannot write {path}: the folder {folder.path.parent} does not exist.")
            folder.path.mkdir(0o700, exist_ok=True)
            folder.path.chmod(0o700)  # Shards hold rows, and the folder may be an older model's.
        for digest, source in sources.items():
            assert source is not None
            with atomic_write(folder.file(digest), private=True) as temporary:
                temporary.write_bytes(source.content(digest))
        yield _in(model, None)
        kept = {*sources, *orphans}
    finally:
        for digest in {*before, *sources} - kept:
            with suppress(OSError):
                folder.file(digest).unlink()
        if before or sources:
            with suppress(OSError):  # It stays if anything is in it.
                folder.path.rmdir()


def attached(model: Any, path: str | os.PathLike[str]) -> Any:
    """A model that was read from `path`, told where its shards are. All must be there."""
    if not isinstance(model, Model) or not _sharded(model):
        return model
    folder = _beside(path)
    for cells in _sharded(model):
        starts = cells.starts.tolist()
        if len(starts) != len(cells.digests) + 1 or (starts[0], starts[-1]) != (0, len(cells.centroids)):
            raise ValueError("its shards do not match its cells")
        if missing := set(cells.digests) - _held(folder):
            raise InputError(
                f"{len(missing):,} of its {len(cells.digests):,} files of cells are missing from "
                f"{folder.path}. Move, copy and rename that folder along with the model."
            )
    return _in(model, folder)


def _beside(path: str | os.PathLike[str]) -> Folder:
    file = Path(path).expanduser().resolve()
    return Folder(file.parent / f"{file.name}.cells")


def _held(folder: Folder) -> set[str]:
    return {file.stem for file in folder.path.glob("*.safetensors") if _DIGEST.fullmatch(file.stem)}


def _sharded(model: Model) -> list[ShardedCells]:
    expansions = (machine.solution.expansion for machine in model.machines)
    return [each for each in expansions if isinstance(each, ShardedCells)]


def _in(model: Model, folder: Folder | None) -> Model:
    def moved(machine: Machine) -> Machine:
        if not isinstance(cells := machine.solution.expansion, ShardedCells):
            return machine
        return replace(machine, solution=replace(machine.solution, expansion=replace(cells, folder=folder)))

    return replace(model, machines=tuple(map(moved, model.machines))) if _sharded(model) else model
