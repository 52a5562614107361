"""A model's outputs: as users get them, and which of them is being explained."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernwright.data.names import listing
from kernwright.errors import InputError
from kernwright.model import Model


def output_names(model: Model) -> np.ndarray:
    """The classes, or the name of each target, (t,)."""
    if model.classes is not None:
        return model.classes
    return np.array(["log hazard"] if model.loss.censored else model.target_names, dtype=object)


def predictions(model: Model, raw: Tensor, exposure: Tensor | None = None) -> np.ndarray:
    """The answers in the shape that the targets had, each for its row's `exposure`."""
    values = model.loss.answer(raw) * (1 if exposure is None else exposure[:, None])
    return values.numpy()[:, 0] if model.flat and model.classes is None else values.numpy()


def decided(model: Model, raw: Tensor) -> Tensor:
    """The position of each row's predicted class, (n,): the likeliest, or the one that a threshold gives."""
    return raw.argmax(1) if model.threshold is None else (raw.softmax(1)[:, 1] >= model.threshold).long()


def per_output(model: Model, name: str, values: np.ndarray) -> dict[str, np.ndarray]:
    """Values, (n,) or (n, t), as one column called `name`, or else one for each class or target."""
    if values.ndim == 1 or values.shape[1] == 1:
        return {name: values.reshape(-1)}
    return {f"{name}_{output}": values[:, at] for at, output in enumerate(output_names(model).tolist())}


def answer_columns(model: Model, raw: Tensor) -> dict[str, np.ndarray]:
    """A table of predictions: "prediction", and for classes their probabilities."""
    if model.classes is None:
        return per_output(model, "prediction", predictions(model, raw))
    labels = model.classes[decided(model, raw).numpy()]
    return {"prediction": labels, **per_output(model, "probability", predictions(model, raw))}


def direction(model: Model, raw: Tensor, target: Any) -> tuple[Tensor, Tensor]:
    """The output that each row explains, (n,), and the combination of outputs that is its raw score, (n, t).

    With no `target`, that is the predicted class or the first target. One of two classes scores its log odds.
    """
    names = output_names(model).tolist()
    if target is None:
        chosen = torch.zeros(len(raw), dtype=torch.int64) if model.classes is None else decided(model, raw)
    elif np.ndim(target) == 0 and target in names:
        chosen = torch.full((len(raw),), names.index(target))
    else:
        noun = "targets" if model.classes is None else "classes"
        raise InputError(f"target must be one of the model's {noun} ({listing(names)}), not {target!r}.")
    mix = torch.eye(len(names), dtype=torch.float64)[chosen]
    return chosen, 2 * mix - 1 if model.classes is not None and len(names) == 2 else mix
