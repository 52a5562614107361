"""What the model relies on: its columns, their effects, any periods, and its learned centers."""

import numpy as np
import pandas as pd
import torch

from kernwright.expansions import LearnedCenters
from kernwright.explain.effects import effect
from kernwright.explain.importance import column_importances
from kernwright.explain.votes import own_columns
from kernwright.explain.witnesses import witnesses_of
from kernwright.model import Model
from kernwright.model.machine import Machine
from kernwright.model.outline import probe, typical_rows
from kernwright.model.outputs import output_names, positive_class
from kernwright.report.formats import cells, class_names, evenly, number
from kernwright.report.privacy import showable

_EFFECTS = 6
_POINTS = 16
_LEVELS = 7
_OUTPUTS = 4
_PROTOTYPES = 8
_PROTOTYPE_COLUMNS = 6


class Effect:
    """A partial dependence `curve`: the mean prediction as one column varies."""

    def __init__(self, model: Model, column: str, curve: pd.DataFrame) -> None:
        self.column = str(curve.index.name)
        self.places = curve.index  # Numbers or dates; or the names of levels, if `levels`.
        self.levels = not _is_curve(model, column, curve.index)
        if self.levels:
            curve = curve.iloc[evenly(len(curve), _LEVELS)]
            self.places = pd.Index(cells(curve.index, 60))
        elif curve.index.dtype.kind in "mO":  # Durations, or times of day.
            self.column += ", in hours"
            self.places = pd.to_timedelta(curve.index.astype(str)) / pd.Timedelta(hours=1)
        self.answers = curve.to_numpy()  # (places, outputs)


class Prototypes:
    """The learned centers of a machine that stand for the most rows, in the first few of the `columns`."""

    @torch.no_grad()
    def __init__(self, model: Model, machine: Machine, columns: list[str]) -> None:
        bank = machine.solution.expansion
        assert isinstance(bank, LearnedCenters)
        z = bank.kernel.embed_all(model.encoder(typical_rows(model))).double()
        shares = torch.cdist(z, bank.centers).argmin(1).bincount(minlength=len(bank.centers)) / len(z)
        top = shares.argsort(descending=True, stable=True)[:_PROTOTYPES]
        places = bank.places[top, : len(model.schema.features)]
        labels, values = witnesses_of(model).labels[own_columns(model)[machine.name]], model.decode(places)
        self.machine = machine.name
        self.total = len(bank.centers)
        self.labels = [str(labels[center]).removeprefix("center ") for center in top.tolist()]
        self.nearest = shares[top].tolist()  # The share of rows whose nearest center each is.
        shown = [name for name in columns if name in values][:_PROTOTYPE_COLUMNS]
        self.columns = {name: cells(values[name]) for name in shown}
        # A center can lie where no row could, so ask the model about the row that is shown.
        answers = model.loss.answer(probe(model, places)).numpy()
        if classes := class_names(model.classes):
            self.answers = [classes[at] for at in answers.argmax(1)]
        else:
            self.answers = [number(answer, spread=answers[:, 0].std()) for answer in answers[:, 0]]


class ColumnSummary:
    """What the shipped model relies on. None of it uses a label.

    With `rows` false it hides rare values. With `centers` false it hides centers, which may equal a row.
    """

    def __init__(self, model: Model, *, rows: bool, centers: bool) -> None:
        self.importances = dict(sorted(column_importances(model).items(), key=lambda pair: -pair[1]))
        leading = [name for name, share in self.importances.items() if share > 0][:_EFFECTS]
        curves = {name: curve for name in leading if len(curve := _curve(model, name, rows)) > 1}
        outputs = _outputs(model, list(curves.values()))
        names = class_names(output_names(model))
        self.outputs = [names[k] for k in outputs]  # The targets or classes that the effects follow.
        self.effects = [Effect(model, name, curve.iloc[:, outputs]) for name, curve in curves.items()]
        answers = np.concatenate([it.answers for it in self.effects] or [np.zeros(1)])
        self.span = float(answers.min()), float(answers.max())  # The effects share one scale.
        weighed = {machine.name for machine in model.machines}
        notes = [line.note for line in model.ledger if line.kernel in weighed]
        self.periods = [note for note in notes if note.startswith("period")]
        banks = [
            machine for machine in model.machines if isinstance(machine.solution.expansion, LearnedCenters)
        ]
        heaviest = max(banks, key=lambda machine: machine.weight) if centers and banks else None
        self.prototypes = heaviest and Prototypes(model, heaviest, list(self.importances))


def _feature(model: Model, column: str) -> int:
    return [feature.column for feature in model.schema.features].index(column)


def _is_curve(model: Model, column: str, places: pd.Index) -> bool:
    """Whether the places are drawn along an axis, and not listed by name."""
    ordered = places.dtype.kind in "iufmM" or places.inferred_type == "time"
    return ordered and len(places) > 2 and not model.schema.features[_feature(model, column)].levels


def _curve(model: Model, column: str, rows: bool) -> pd.DataFrame:
    """A column's effect at the places that may be shown. A category has only its commonest levels."""
    j, curve = _feature(model, column), effect(model, column, _POINTS)
    if model.schema.features[j].levels:
        curve = curve.iloc[:_LEVELS]
    if not rows and len(curve):
        curve = curve[showable(model, j, curve.index, named=False)]
    if not rows and not _is_curve(model, column, curve.index):
        curve = curve[showable(model, j, curve.index, named=True)]
    return np.exp(curve) if model.loss.censored else curve  # A hazard ratio reads better than its logarithm.


def _outputs(model: Model, curves: list[pd.DataFrame]) -> list[int]:
    """The first target, the class of interest, or the classes whose chances move most."""
    if model.classes is None or not curves:
        return [0]
    if len(model.classes) == 2:
        return [positive_class(model)]
    moves = np.sum([np.ptp(curve.to_numpy(), axis=0) for curve in curves], 0)
    return sorted((-moves).argsort(stable=True)[:_OUTPUTS].tolist())
