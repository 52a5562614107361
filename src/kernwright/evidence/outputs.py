"""Which of a model's outputs is being explained."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernwright.errors import InputError
from kernwright.losses import Cox
from kernwright.model import Model
from kernwright.tables.names import listing


def output_names(model: Model) -> np.ndarray:
    """The classes, or the name of each target, (t,)."""
    if model.classes is not None:
        return model.classes
    return np.array(["log hazard"] if isinstance(model.loss, Cox) else model.target_names, dtype=object)


def answer(model: Model, raw: Tensor) -> Tensor:
    """What users get for raw predictions: probabilities, targets per unit of exposure, or log hazards."""
    return raw if isinstance(model.loss, Cox) else model.loss.link(raw)


def direction(model: Model, raw: Tensor, target: Any) -> tuple[Tensor, Tensor]:
    """The output that each row explains, (n,), and the combination of outputs that is its raw score, (n, t).

    With no `target`, that is the predicted class or the first target. One of two classes scores its log odds.
    """
    names = output_names(model).tolist()
    if target is None and model.threshold is not None:
        chosen = (raw.softmax(1)[:, 1] >= model.threshold).long()
    elif target is None:
        chosen = torch.zeros(len(raw), dtype=torch.int64) if model.classes is None else raw.argmax(1)
    elif np.ndim(target) == 0 and target in names:
        chosen = torch.full((len(raw),), names.index(target))
    else:
        noun = "targets" if model.classes is None else "classes"
        raise InputError(f"target must be one of the model's {noun} ({listing(names)}), not {target!r}.")
    mix = torch.eye(len(names), dtype=torch.float64)[chosen]
    return chosen, 2 * mix - 1 if model.classes is not None and len(names) == 2 else mix
