"""A model file: one safetensors file whose arrays include a JSON account of the rest. No pickle."""

import hashlib
import json
import logging
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from kernwright.data.files import atomic_write
from kernwright.errors import InputError
from kernwright.model import Model
from kernwright.model.file.checks import check_model
from kernwright.model.file.codec import Encoder, decode
from kernwright.model.file.migrations import migrated, with_tuning
from kernwright.model.file.shards import attached, saving_shards

log = logging.getLogger("kernwright")

FORMAT_VERSION = 3
_DOCUMENT = "model.json"
_HEADER = re.compile(r"version (?P<version>[1-9][0-9]{0,8})\b(?: sha256 (?P<sha256>\w+))?")
# What Python, NumPy and PyTorch raise when the parts of a model do not fit together.
_MISFITS = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    MemoryError,
    RuntimeError,
    TypeError,
    ValueError,
)


def write_model(path: str | os.PathLike[str], model: Model, estimator: str, settings: dict[str, Any]) -> None:
    """Save `model` and its estimator's name and settings. An old file is replaced whole or not at all.

    A file that holds rows is readable by its owner alone.
    """
    with saving_shards(model, path) as detached:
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
        model = attached(decode(document["model"], arrays, old=old), path)
        check_model(model)
        estimator, settings = str(document["estimator"]), dict(decode(document["settings"], arrays, old=old))
        if old:
            return with_tuning(model, settings), *migrated("estimator", estimator, settings)
        return model, estimator, settings
    except InputError as fault:
        raise InputError(f"Cannot open {path}: {fault}") from fault
    except _MISFITS as fault:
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
