"""Checking that a loaded model's parts fit together, so that a bad file fails on opening and not mid-job.

Each check raises ValueError, or whatever NumPy or PyTorch raise.
"""

from dataclasses import fields
from types import UnionType
from typing import Any, Union, get_args, get_origin

import numpy as np
import torch

from kernwright.expansions import CellExpansion, KernelExpansion
from kernwright.model import Model, Training
from kernwright.trees.bins import Bins
from kernwright.trees.forest import Forest


def check_fields(instance: Any) -> None:
    """Refuse a record whose fields are not of their declared types, or whose arrays would only broadcast."""
    for field in fields(instance):
        if not _is_a(getattr(instance, field.name), field.type):
            raise ValueError(f"{type(instance).__name__}.{field.name} has the wrong type")
    if isinstance(instance, Forest | Bins):
        lengths = {len(values) for values in vars(instance).values() if isinstance(values, np.ndarray)}
        if len(lengths) > 1:
            raise ValueError("its trees differ in shape")
    solved = isinstance(instance, KernelExpansion | CellExpansion)
    if solved and instance.dual_coef.shape[1:] != instance.intercept.shape:
        raise ValueError("its coefficients do not match its outputs")


def _is_a(value: Any, declared: Any) -> bool:
    origin, parts = get_origin(declared) or declared, get_args(declared)
    if origin in (Union, UnionType):
        return any(_is_a(value, part) for part in parts)
    if origin in (tuple, list):
        item = parts[0] if len(parts) == 1 or ... in parts else Any
        return isinstance(value, tuple | list) and all(_is_a(each, item) for each in value)
    if origin is Any or not isinstance(origin, type) or getattr(origin, "_is_protocol", False):
        return True
    return isinstance(value, int | float if origin is float else origin)


def check_model(model: Any) -> None:
    """Predict one row of gaps, and compare the shapes that a prediction does not touch."""
    if not isinstance(model, Model) or not model.machines or not model.ledger:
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
    for variant in model.structure.variants if model.structure else ():
        check_model(variant.model)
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
