"""A model file: one safetensors file whose arrays include a JSON account of the rest. No pickle.

A large model's cells are kept in a folder beside its file: m.kw.cells for m.kw.
"""

import hashlib
import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from kernwright.data.files import atomic_write
from kernwright.errors import InputError
from kernwright.expansions.shards import Folder, ShardedCells
from kernwright.model import Model, Training
from kernwright.model.file.codec import Encoder, check_fields, decode
from kernwright.model.file.migrations import migrated_estimator

log = logging.getLogger("kernwright")

FORMAT_VERSION = 3
_DOCUMENT = "model.json"
_HEADER = re.compile(r"version (?P<version>[1-9][0-9]{0,8})\b(?: sha256 (?P<sha256>\w+))?")
_DIGEST = re.compile(r"[0-9a-f]{64}")


def write_model(path: str | os.PathLike[str], model: Model, estimator: str, settings: dict[str, Any]) -> None:
    """Save `model` and its estimator's name and settings. An old file is replaced whole or not at all.

    A file that holds rows is readable by its owner alone.
    """
    with _saving_shards(model, path) as detached:
        encode = Encoder()
        document = {"estimator": estimator, "settings": encode(settings), "model": encode(detached)}
        account = np.frombuffer(json.dumps(document, allow_nan=False).encode(), np.uint8)
        arrays = {**encode.arrays, _DOCUMENT: account}
        # One entry: safetensors writes several in a random order, and equal models should be equal files.
        header = {"kernwright": f"version {FORMAT_VERSION} sha256 {checksum(arrays)}"}
        # Unlike save_file, this makes no second temporary file, and a full disk stays an OSError.
        with atomic_write(path, private=model.holds_rows) as temporary:
            temporary.write_bytes(save(arrays, header))
    log.info(saved_sentence(model, path))


def saved_sentence(model: Model, path: str | os.PathLike[str]) -> str:
    """Where the model was saved, and what its file holds."""
    holds = "its training rows, so only you may read it" if model.holds_rows else "no training row"
    return f"Saved the model as {path}. It holds {holds}."


def read_model(path: str | os.PathLike[str]) -> tuple[Model, str, dict[str, Any]]:
    """What `write_model` saved."""
    arrays, version = _read_arrays(Path(path).expanduser())
    old = version < FORMAT_VERSION
    try:
        document = json.loads(arrays[_DOCUMENT].tobytes())
        model = _attached(decode(document["model"], arrays, old=old), path)
        _check_model(model)
        estimator, settings = str(document["estimator"]), dict(decode(document["settings"], arrays, old=old))
        return migrated_estimator(model, estimator, settings) if old else (model, estimator, settings)
    except InputError as fault:
        raise InputError(f"Cannot open {path}: {fault}") from fault
    except Exception as fault:  # Parts that do not fit make NumPy and PyTorch raise errors of every type.
        raise InputError(f"{path} is damaged: its parts do not fit together ({fault!r}).") from fault


def checksum(arrays: dict[str, np.ndarray], version: int = FORMAT_VERSION) -> str:
    """SHA-256 of the arrays' names, types, shapes and contents, and from version 3 of the version too."""
    digest = hashlib.sha256(b"" if version < 3 else f"version {version}".encode())
    for key, array in sorted(arrays.items()):
        digest.update(f"{key} {array.dtype.str} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _read_arrays(path: Path) -> tuple[dict[str, np.ndarray], int]:
    if not path.is_file():
        raise InputError(f"There is no model file at {path}.")
    try:
        with safe_open(path, "numpy") as file:
            header = _HEADER.match((file.metadata() or {}).get("kernwright", ""))
            if header is None:
                raise InputError(f"{path} is not a kernwright model, or is damaged.")
            if (version := int(header["version"])) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {version}, newer than the {FORMAT_VERSION} that this release "
                    "reads. Upgrade kernwright."
                )
            arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (not a dict)
    except OSError as fault:
        raise InputError(f"Cannot open {path}: {fault}.") from fault
    except (SafetensorError, TypeError, AttributeError) as fault:  # The last two: a type that NumPy lacks.
        raise InputError(f"{path} is damaged, or is not a kernwright model ({fault}).") from fault
    if checksum(arrays, version) != header["sha256"]:
        raise InputError(f"{path} is damaged: its contents do not match its checksum.")
    return arrays, version


def _check_model(model: Model) -> None:
    """Predict one row of gaps, and compare the shapes that a prediction does not touch.

    So a bad file fails on opening, and not in the middle of a job.
    """
    if not model.machines or not model.ledger:
        raise ValueError("it holds no model")
    for column in model.schema.fitted:
        check_fields(column)
    x = model.encoder(torch.full((1, len(model.schema.features)), torch.nan, dtype=torch.float64))
    if model.baseline.ndim != 1 or not model.raw(x).isfinite().all():
        raise ValueError("it predicts no number")
    if model.classes is not None and model.classes.shape != model.baseline.shape:
        raise ValueError("its classes do not match its outputs")
    if model.positive is not None and (model.positive not in (0, 1) or len(model.baseline) != 2):
        raise ValueError("its class of interest is not one of two classes")
    for variant in model.variants:
        _check_model(variant.model)
    if model.training is not None:
        _check_training(model.training, x.shape[1], len(model.baseline))


def _check_training(training: Training, features: int, outputs: int) -> None:
    data, held = training.data, training.held_out
    n = len(data)
    per_row = (training.positions, training.labels, data.labels, data.weight, data.groups, data.times)
    if (
        data.x.shape != (n, features)
        or data.y.shape[:-1] != (n,)
        or len(data.features) != features
        or any(values is not None and values.shape != (n,) for values in per_row)
    ):
        raise ValueError("its training rows differ in shape")
    if held.raw.shape != (*held.rows.shape, outputs) or ((held.rows < 0) | (held.rows >= n)).any():
        raise ValueError("its held-out predictions do not match its training rows")


@contextmanager
def _saving_shards(model: Model, path: str | os.PathLike[str]) -> Iterator[Model]:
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


def _attached(model: Model, path: str | os.PathLike[str]) -> Model:
    """A model that was read from `path`, told where its shards are. All must be there."""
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
    return [machine.expansion for machine in model.machines if isinstance(machine.expansion, ShardedCells)]


def _in(model: Model, folder: Folder | None) -> Model:
    machines = list(model.machines)
    for k, machine in enumerate(machines):
        if isinstance(cells := machine.expansion, ShardedCells):
            machines[k] = machine.with_expansion(replace(cells, folder=folder))
    return replace(model, machines=tuple(machines))
