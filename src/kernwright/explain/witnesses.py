"""The witnesses of a model's predictions, training rows and centers, by their labels, targets and values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from kernwright.errors import InputError
from kernwright.explain.effects import column_importances
from kernwright.model import Model
from kernwright.model.outline import column_masks, probe
from kernwright.runtime.cache import remembered

_LEADING_COLUMNS = 5
_DECODED_CELLS = 500_000  # A smaller table is decoded once, whole: that is most of the cost of a few rows.


@dataclass(frozen=True)
class Witnesses:
    """Every possible witness, in the order of `Votes`: the training rows, then the other centers."""

    labels: np.ndarray  # (m,)
    order: Tensor  # (m,) puts the training rows back in the order of the user's table
    ordered_labels: pd.Index
    x: Tensor  # (m, d) the schema's features
    outcomes: Tensor  # (m, t) a row's target, or the prediction at a center; one-hot for classes


@remembered
def witnesses_of(model: Model) -> Witnesses:
    """The model's witnesses. A center is labelled by its number, or as "center 3" if there are rows too."""
    n, width, outputs = witness_rows(model), len(model.schema.features), len(model.baseline)
    parts = []
    if n:
        kept, data = model.kept, model.kept.solved
        parts.append((kept.labels[:n], kept.positions[:n].argsort(), data.x[:, :width], data.y[:, :outputs]))
    if banks := list(_own_centers(model).values()):
        centers = torch.cat([bank[:, :width] for bank in banks])
        numbers, raw = np.arange(len(centers)), probe(model, centers)
        labels = np.array([f"center {k}" for k in numbers], dtype=object) if n else numbers
        outcomes = model.loss.answer(raw) if model.classes is None else one_hot(raw.argmax(1), outputs)
        parts.append((labels, torch.from_numpy(n + numbers), centers, outcomes.double()))
    labels, order, x, outcomes = parts[0] if len(parts) == 1 else map(_joined, *parts)
    return Witnesses(labels, order, pd.Index(labels[order.numpy()], tupleize_cols=False), x, outcomes)


def disagreement(model: Model, weight: Tensor, chosen: Tensor) -> Tensor:
    """The `weight`ed (n, m) dispersion of the witnesses' targets, in each row's `chosen` output."""
    outcomes = witnesses_of(model).outcomes.T[chosen]
    mean = (weight * outcomes).sum(1)
    if model.classes is not None:
        return (1 - mean).clamp(min=0)
    return (weight * outcomes.sub_(mean[:, None]).square_()).sum(1).sqrt()


def witness_frame(
    model: Model, chosen: Tensor, found: Tensor, shares: Tensor, similarities: Tensor, terms: Tensor
) -> pd.DataFrame:
    """A line for each of the witnesses `found` (n, top), for rows that explain the outputs `chosen` (n,)."""
    known, flat = witnesses_of(model), found.ravel()
    rows = torch.arange(len(found)).repeat_interleave(found.shape[1])
    if model.classes is None:
        target = known.outcomes[flat, chosen[rows]].numpy()
    else:
        target = model.classes[known.outcomes[flat].argmax(1).numpy()]
    lead = {
        "row": rows.numpy(),
        "witness": known.labels[flat.numpy()],
        "share": shares.ravel().numpy(),
        "similarity": similarities.ravel().numpy(),
        "contribution": terms.ravel().numpy(),
        "target": target,
    }
    if model.training and not model.loss.least_squares and (n := witness_rows(model)):
        data, is_row = model.training.data.take(flat.clamp(max=n - 1)), (flat < n).numpy()
        if model.loss.censored:
            lead["event"] = np.where(is_row, data.y[:, 1].numpy(), np.nan)
        if data.exposure is not None:
            lead["target"] = np.where(is_row, data.amounts()[:, 0].numpy(), target)
            lead["exposure"] = np.where(is_row, data.exposure.numpy(), 1.0)
    if known.x.numel() > _DECODED_CELLS:
        return beside_values(lead, model.decode(known.x[flat]))
    return beside_values(lead, _all_decoded(model).take(flat.numpy()).reset_index(drop=True))


def arranged(model: Model, witnesses: pd.DataFrame) -> pd.DataFrame:
    """A `witness_frame` that leads with the share, the target and the columns that matter most."""
    shares = column_importances(model)
    by_importance = sorted(shares, key=lambda name: -shares[name])
    names = [f"{name} (column)" if f"{name} (column)" in witnesses else name for name in by_importance]
    used, details = witnesses.columns[-len(column_masks(model)) :], ["similarity", "contribution"]
    theirs = [name for name in names if name in used]
    ours = witnesses.columns.difference([*theirs, *details], sort=False)
    return witnesses[[*ours, *theirs[:_LEADING_COLUMNS], *details, *theirs[_LEADING_COLUMNS:]]]


def beside_values(lead: dict[str, np.ndarray], values: pd.DataFrame) -> pd.DataFrame:
    """The `lead` columns and then the user's `values`. A user's name that clashes is marked "(column)"."""
    if clashes := {name: f"{name} (column)" for name in lead if name in values}:
        values = values.rename(columns=clashes)
    return pd.concat([pd.DataFrame(lead), values], axis=1)


def witness_rows(model: Model) -> int:
    """How many of the leading training rows are witnesses."""
    if model.training is None or not any(m.expansion.votes_by_rows() for m in model.machines):
        return 0
    return len(model.training.solved)


def own_columns(model: Model) -> dict[str, slice]:
    """By machine, where its own centers lie in the model's `Votes`: after the training rows."""
    columns, start = {}, witness_rows(model)
    for name, centers in _own_centers(model).items():
        columns[name] = slice(start, start := start + len(centers))
    return columns


def require_witnesses(model: Model) -> None:
    """Refuse a model with a machine that is no sum over rows or centers."""
    for machine in model.machines:
        if why := machine.expansion.no_witnesses:
            raise InputError(why.format(solver=machine.solver.label, machine=machine.name))
    if not witness_rows(model) and not own_columns(model):
        raise InputError("This model keeps no rows or centers, so it has no witnesses. Use reasons.")


def _joined(rows: Any, centers: Any) -> Any:
    return torch.cat([rows, centers]) if isinstance(rows, Tensor) else np.r_[rows.astype(object), centers]


@remembered
def _all_decoded(model: Model) -> pd.DataFrame:
    return model.decode(witnesses_of(model).x).copy()  # Copying consolidates blocks.


def _own_centers(model: Model) -> dict[str, Tensor]:
    """By machine, the centers that serve as witnesses in place of the training rows, as encoded rows."""
    found = {m.name: m.expansion.own_centers(rows_kept=model.training is not None) for m in model.machines}
    return {name: centers for name, centers in found.items() if centers is not None}
