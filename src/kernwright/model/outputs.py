"""A fitted model's targets in the user's terms: its answers and decisions, and new labelled rows."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kernwright.data.names import fold, listing
from kernwright.data.rows.data import Data, row_hashes
from kernwright.data.rows.table import labelled, require_rows, weights_of
from kernwright.data.rows.targets import Targets
from kernwright.errors import InputError
from kernwright.model import Model

_TRUTHS = dict.fromkeys(("true", "t", "yes", "y"), 1) | dict.fromkeys(("false", "f", "no", "n"), 0)


def output_names(model: Model) -> np.ndarray:
    """The classes, or the name of each target, (t,)."""
    if model.classes is not None:
        return model.classes
    return np.array(["log hazard"] if model.loss.censored else model.target_names, dtype=object)


def predictions(model: Model, raw: Tensor, exposure: Tensor | None = None) -> np.ndarray:
    """The answers in the shape that the targets had, each for its row's `exposure`."""
    values = model.loss.answer(raw) * (1 if exposure is None else exposure[:, None])
    return values.numpy()[:, 0] if model.flat and model.classes is None else values.numpy()


def position_of(label: Any, names: np.ndarray, argument: str) -> int:
    """Where `label` stands among the classes or targets `names`, as it is given or as a shell spells it."""
    for key in (lambda it: it, str, _meaning) if np.ndim(label) == 0 else ():
        if len(found := [at for at, name in enumerate(names.tolist()) if key(name) == key(label)]) == 1:
            return found[0]
    raise InputError(f"{argument} must be one of ({listing(names.tolist())}), not {label!r}.")


def positive_class(model: Model) -> int:
    """The position of the class of interest among two: the chosen one, else 1, True or yes, else the rarer.

    A threshold that names no class is on the second.
    """
    if model.positive is not None or model.threshold is not None:
        return 1 if model.positive is None else model.positive
    meanings = [_meaning(label) for label in output_names(model)]
    if set(meanings) in ({0, 1}, {-1, 1}):
        return meanings.index(1)
    first, second = model.baseline if model.training is None else model.training.data.y.sum(0)
    return int(second <= first)


def decided(model: Model, raw: Tensor, threshold: Tensor | None = None) -> Tensor:
    """The position of each row's predicted class, (n,): the likeliest, or the one that the threshold gives.

    A `threshold` for each row, (n,), takes the place of the model's.
    """
    if model.threshold is None:
        return raw.argmax(1)
    positive = positive_class(model)
    flagged = raw.softmax(1)[:, positive] >= (model.threshold if threshold is None else threshold)
    return torch.where(flagged, positive, 1 - positive)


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

    With no `target`, that is the class of interest, else the predicted class, or the first target. One of two
    classes scores its log odds.
    """
    names = output_names(model)
    if target is None and model.classes is not None and model.positive is None:
        chosen = decided(model, raw)
    else:
        at = (model.positive or 0) if target is None else position_of(target, names, "target")
        chosen = torch.full((len(raw),), at)
    mix = torch.eye(len(names), dtype=torch.float64)[chosen]
    return chosen, 2 * mix - 1 if model.classes is not None and len(names) == 2 else mix


def read_new_rows(
    model: Model, X: Any, targets: Targets, sample_weight: Any = None
) -> tuple[Data, np.ndarray]:
    """The rows that have a target and a weight, as the machines take them, and their positions in `X`."""
    x = model.encode(X)
    require_rows("y", targets.values, len(x))
    weight = weights_of(sample_weight, len(x))
    if not len(known := np.flatnonzero(targets.known & (weight > 0))):
        raise InputError("No row has a target, so there is nothing to score or to calibrate on.")
    rows = labelled(targets, known, weight, model.schema.exposure(X))
    return replace(rows, x=x[known], features=model.schema.features).holding_texts(), known


def mostly_seen(model: Model, rows: Data) -> bool:
    """Whether the rows repeat training rows far more often than those repeat each other."""
    if model.training is None:
        return False
    own = len(model.schema.features)
    hashes = (row_hashes(torch.cat([it.x[:, :own], it.y], 1)) for it in (model.training.solved, rows))
    old, new = map(pd.Series, hashes)
    return bool(new.isin(old).mean() > (1 + old.duplicated(keep=False).mean()) / 2)


def _meaning(label: Any) -> float | str:
    """What the spellings of a label share: True, "Yes", "1" and 1.0 all mean 1."""
    with suppress(ValueError):
        return float(str(label))
    return _TRUTHS.get(text := fold(str(label)), text)
