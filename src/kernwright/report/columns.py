"""What the model relies on: its columns, their effects, any periods, and its learned centers."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from kernwright.expansions import LearnedCenters
from kernwright.explain.effects import effect
from kernwright.explain.importance import column_importances
from kernwright.explain.votes import own_columns
from kernwright.explain.witnesses import witnesses_of
from kernwright.model import Model
from kernwright.model.outline import probe, typical_rows
from kernwright.model.outputs import output_names, positive_class
from kernwright.report.formats import LONGEST_CLASS, cells, number
from kernwright.report.privacy import showable

_EFFECTS = 6
_POINTS = 16
_LEVELS = 7
_OUTPUTS = 4
_PROTOTYPES = 8
_PROTOTYPE_COLUMNS = 6


@dataclass(frozen=True)
class Effect:
    """A partial dependence curve: the mean prediction as one column varies."""

    column: str
    places: pd.Index  # Numbers or dates; or the names of levels, if `levels`.
    answers: np.ndarray  # (places, outputs)
    levels: bool


@dataclass(frozen=True)
class Prototype:
    """One center."""

    label: str
    nearest: float  # The fraction of rows whose nearest center this is.
    answer: str  # What the model predicts for that row.
    values: list[str]


@dataclass(frozen=True)
class Prototypes:
    """The centers of one machine that stand for the most rows."""

    machine: str
    total: int
    columns: list[str]
    shown: list[Prototype]


@dataclass(frozen=True)
class ColumnSummary:
    """All of it describes the shipped model, and uses no label."""

    importances: dict[str, float]  # Of every column, the largest first.
    effects: list[Effect]
    outputs: list[str]  # The targets or classes that the effects follow.
    periods: list[str]
    prototypes: Prototypes | None


def column_summary(model: Model, *, rows: bool, centers: bool) -> ColumnSummary:
    """With `rows` false, hide rare values. With `centers` false, hide centers, which may equal a row."""
    importances = dict(sorted(column_importances(model).items(), key=lambda pair: -pair[1]))
    leading = [name for name, share in importances.items() if share > 0][:_EFFECTS]
    curves = {name: _common(model, name, effect(model, name, _POINTS), rows) for name in leading}
    curves = {name: curve for name, curve in curves.items() if len(curve) > 1}
    if model.loss.censored:  # A ratio of hazards reads more easily than its logarithm.
        curves = {name: np.exp(curve) for name, curve in curves.items()}
    outputs = _outputs(model, list(curves.values()))
    effects = [_effect(model, name, curve.iloc[:, outputs]) for name, curve in curves.items()]
    names = cells(output_names(model), LONGEST_CLASS)
    weighed = {machine.name for machine in model.machines}
    periods = [
        entry.note for entry in model.ledger if entry.note.startswith("period") and entry.kernel in weighed
    ]
    prototypes = _prototypes(model, list(importances)) if centers else None
    return ColumnSummary(importances, effects, [names[k] for k in outputs], periods, prototypes)


def _feature(model: Model, column: str) -> int:
    return [feature.column for feature in model.schema.features].index(column)


def _is_curve(model: Model, column: str, places: pd.Index) -> bool:
    """Whether the places are drawn along an axis, and not listed by name."""
    category = model.schema.features[_feature(model, column)].levels
    return (
        len(places) > 2 and not category and (places.dtype.kind in "iufmM" or places.inferred_type == "time")
    )


def _common(model: Model, column: str, curve: pd.DataFrame, rows: bool) -> pd.DataFrame:
    """Of a category, only the commonest levels."""
    j = _feature(model, column)
    curve = curve.iloc[:_LEVELS] if model.schema.features[j].levels else curve
    if rows:
        return curve
    curve = curve[showable(model, j, curve.index, named=False)] if len(curve) else curve
    return (
        curve if _is_curve(model, column, curve.index) else curve[showable(model, j, curve.index, named=True)]
    )


def _outputs(model: Model, curves: list[pd.DataFrame]) -> list[int]:
    """The first target, the class of interest, or the classes whose chances move most."""
    if model.classes is None or not curves:
        return [0]
    if len(model.classes) == 2:
        return [positive_class(model)]
    moves = np.sum([np.ptp(curve.to_numpy(), axis=0) for curve in curves], 0)
    return sorted((-moves).argsort(stable=True)[:_OUTPUTS].tolist())


def _effect(model: Model, column: str, curve: pd.DataFrame) -> Effect:
    name, places = str(curve.index.name), curve.index
    if not _is_curve(model, column, places):
        curve = curve.iloc[np.unique(np.linspace(0, len(curve) - 1, _LEVELS).round().astype(int))]
        return Effect(name, pd.Index(cells(curve.index, 60)), curve.to_numpy(), levels=True)
    if places.dtype.kind in "mO":  # Durations, or times of day.
        name, places = f"{name}, in hours", pd.to_timedelta(places.astype(str)) / pd.Timedelta(hours=1)
    return Effect(name, places, curve.to_numpy(), levels=False)


@torch.no_grad()
def _prototypes(model: Model, columns: list[str]) -> Prototypes | None:
    """The most used learned centers of the highest-weighted such machine, in the first few `columns`."""
    banks = [(m, bank) for m in model.machines if isinstance(bank := m.solution.expansion, LearnedCenters)]
    if not banks:
        return None
    machine, bank = max(banks, key=lambda pair: pair[0].weight)
    z = bank.kernel.embed_all(model.encoder(typical_rows(model))).double()
    shares = torch.cdist(z, bank.centers).argmin(1).bincount(minlength=len(bank.centers)) / len(z)
    top = shares.argsort(descending=True, stable=True)[:_PROTOTYPES]
    places = bank.places[top, : len(model.schema.features)]
    known, own = witnesses_of(model), own_columns(model)[machine.name]
    # A center can lie where no row could, so ask the model about the row that is shown.
    answers = model.loss.answer(probe(model, places)).numpy()
    values = model.decode(places)
    names, labels = [name for name in columns if name in values][:_PROTOTYPE_COLUMNS], known.labels[own]
    shown, classes = [], [] if model.classes is None else cells(model.classes, LONGEST_CLASS)
    texts = [cells(values[name]) for name in names]
    for line, (center, given) in enumerate(zip(top.tolist(), answers, strict=True)):
        text = classes[given.argmax()] if classes else number(given[0], spread=answers[:, 0].std())
        row = [column[line] for column in texts]
        shown.append(Prototype(str(labels[center]).removeprefix("center "), float(shares[center]), text, row))
    return Prototypes(machine.name, len(bank.centers), names, shown)
