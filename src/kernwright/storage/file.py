"""A model file: one safetensors file whose arrays include a JSON account of the rest. No pickle."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from kernwright.errors import InputError
from kernwright.model import Model
from kernwright.storage.codec import Encoder, decode
from kernwright.tables import atomic_write

FORMAT_VERSION = 1
_DOCUMENT = "model.json"
# What Python, NumPy and PyTorch raise when the parts of a model do not fit together.
_MISFITS = (ArithmeticError, AttributeError, LookupError, MemoryError, RuntimeError, TypeError, ValueError)


def write_model(path: str | os.PathLike[str], model: Model, estimator: str, settings: dict[str, Any]) -> None:
    """Save `model`, with the name and settings of its estimator. An existing file is replaced whole or not at all."""
    encode = Encoder()
    document = {"estimator": estimator, "settings": encode(settings), "model": encode(model)}
    arrays = {
        **encode.arrays,
        _DOCUMENT: np.frombuffer(json.dumps(document, allow_nan=False).encode(), np.uint8),
    }
    header = {"format": "kernwright", "version": str(FORMAT_VERSION), "sha256": checksum(arrays)}
    with atomic_write(path) as temporary:
        try:
            save_file(arrays, temporary, header)
        except SafetensorError as fault:
            raise OSError(f"Cannot write {path}: {fault}") from fault


def read_model(path: str | os.PathLike[str]) -> tuple[Model, str, dict[str, Any]]:
    """What `write_model` saved."""
    arrays = _read_arrays(Path(path))
    try:
        document = json.loads(arrays[_DOCUMENT].tobytes())
        model = decode(document["model"], arrays)
        _exercise(model)
        return model, str(document["estimator"]), dict(decode(document["settings"], arrays))
    except InputError as fault:
        raise InputError(f"Cannot open {path}: {fault}") from fault
    except _MISFITS as fault:
        raise InputError(f"{path} is damaged: its parts do not fit together ({fault!r}).") from fault


def checksum(arrays: dict[str, np.ndarray]) -> str:
    """SHA-256 of the arrays' names, types, shapes and contents."""
    digest = hashlib.sha256()
    for key, array in sorted(arrays.items()):
        digest.update(f"{key} {array.dtype.str} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    if not path.is_file():
        raise InputError(f"There is no model file at {path}.")
    try:
        with safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            version = header.get("version", "")
            if header.get("format") != "kernwright" or not version.isdecimal() or not int(version):
                raise InputError(f"{path} is not a kernwright model, or is damaged.")
            if int(version) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {version}, newer than the {FORMAT_VERSION} that this release "
                    "reads. Upgrade kernwright."
                )
            arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (not a dict)
    except (SafetensorError, TypeError) as fault:
        raise InputError(f"{path} is damaged, or is not a kernwright model ({fault}).") from fault
    if checksum(arrays) != header.get("sha256"):
        raise InputError(f"{path} is damaged: its contents do not match its checksum.")
    return arrays


def _exercise(model: Model) -> None:
    """Predict one row of gaps, so that impossible shapes fail now and not in the middle of a job."""
    if not isinstance(model, Model) or not model.machines:
        raise ValueError("it holds no model")
    x = model.level_means(torch.full((1, len(model.schema.features)), torch.nan, dtype=torch.float64))
    if not model.raw(x).isfinite().all():
        raise ValueError("it predicts no number")
    if model.classes is not None and len(model.classes) != len(model.baseline):
        raise ValueError("its classes do not match its outputs")
