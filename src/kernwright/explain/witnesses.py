"""Training rows and centers as the user knows them: by label, target and values."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kernwright.explain.importance import column_importances
from kernwright.explain.votes import own_centers, own_columns, witness_rows
from kernwright.model import Model
from kernwright.model.outline import column_masks, probe
from kernwright.model.outputs import output_names
from kernwright.runtime.cache import remembered

_LEADING_COLUMNS = 5
_DECODED_CELLS = 500_000  # A smaller table is decoded once, whole: that is most of the cost of a few rows.


@dataclass(frozen=True)
class Witnesses:
    """Every possible witness, in the order of `Votes`: the training rows, then the other centers."""

    labels: np.ndarray  # (m,)
    order: Tensor  # (m,) puts the training rows back in the order of the user's table
    ordered_labels: pd.Index
    outcomes: Tensor  # (m, t) a row's target, or the prediction at a center; one-hot for classes
    names: np.ndarray  # (t,) the classes, or the targets' names
    classes: bool

    def disagreement(self, weight: Tensor, chosen: Tensor) -> Tensor:
        """The `weight`ed (n, m) dispersion of the witnesses' targets, in each row's `chosen` output."""
        outcomes = self.outcomes.T[chosen]
        mean = (weight * outcomes).sum(1)
        if self.classes:
            return (1 - mean).clamp(min=0)
        return (weight * outcomes.sub_(mean[:, None]).square_()).sum(1).sqrt()


@remembered
def witnesses_of(model: Model) -> Witnesses:
    """The model's witnesses. A center is labelled by its number, or as "center 3" if there are rows too."""
    labels, order, outcomes = [], [], []
    n, columns, training = witness_rows(model), own_columns(model), model.training
    if n and training:
        labels, order = [training.labels[:n]], [training.positions[:n].argsort()]
        outcomes = [training.data.y[:n, : len(model.baseline)]]
    for machine in model.machines:
        if (centers := own_centers(model, machine)) is not None:
            own = np.r_[columns[machine.name]]
            labels.append(np.array([f"center {k}" for k in own - n], dtype=object) if n else own)
            order.append(torch.from_numpy(own))
            there = probe(model, centers[:, : len(model.schema.features)])
            one_hot = torch.eye(there.shape[1], dtype=torch.float64)[there.argmax(1)]
            outcomes.append(model.loss.answer(there) if model.classes is None else one_hot)
    joined = labels[0] if len(labels) == 1 else np.concatenate([part.astype(object) for part in labels])
    names = output_names(model)
    ordered = pd.Index(joined[torch.cat(order).numpy()], tupleize_cols=False)
    return Witnesses(joined, torch.cat(order), ordered, torch.cat(outcomes), names, model.classes is not None)


def witness_frame(
    model: Model, chosen: Tensor, found: Tensor, shares: Tensor, similarities: Tensor, terms: Tensor
) -> pd.DataFrame:
    """A line for each of the witnesses `found` (n, top), for rows that explain the outputs `chosen` (n,)."""
    known, flat = witnesses_of(model), found.ravel()
    rows = torch.arange(len(found)).repeat_interleave(found.shape[1])
    outcomes = known.outcomes[flat]
    target = (
        known.names[outcomes.argmax(1).numpy()]
        if known.classes
        else outcomes[torch.arange(len(flat)), chosen[rows]].numpy()
    )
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
    return beside_values(lead, _values(model, flat))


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


def _values(model: Model, found: Tensor) -> pd.DataFrame:
    """The witnesses in the user's columns."""
    if len(witnesses_of(model).labels) * len(model.schema.features) > _DECODED_CELLS:
        return _decoded(model, found)
    return _all_decoded(model).take(found.numpy()).reset_index(drop=True)


@remembered
def _all_decoded(model: Model) -> pd.DataFrame:
    # Copying consolidates blocks.
    return _decoded(model, torch.arange(len(witnesses_of(model).labels))).copy()


def _decoded(model: Model, found: Tensor) -> pd.DataFrame:
    x = torch.full((len(found), len(model.schema.features)), torch.nan, dtype=torch.float64)
    sources = [(0, model.training.solved.x)] if model.training and witness_rows(model) else []
    columns = own_columns(model)
    for machine in model.machines:
        if (centers := own_centers(model, machine)) is not None:
            sources.append((columns[machine.name].start, centers))
    for start, rows in sources:
        own = (start <= found) & (found < start + len(rows))
        x[own] = rows[found[own] - start, : x.shape[1]]
    return model.decode(x)
