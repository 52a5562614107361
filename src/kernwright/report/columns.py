"""What the model relies on: its columns, their effects, any periods, and its learned centers."""

import numpy as np
import pandas as pd
import torch

from kernwright.expansions import LearnedCenters
from kernwright.explain.effects import column_importances, effect
from kernwright.explain.witnesses import own_columns, witnesses_of
from kernwright.model import Model
from kernwright.model.fitted import Machine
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
    """Partial dependence: the mean prediction as one column varies. Without `rows` it shows no rare value."""

    def __init__(self, model: Model, column: str, *, rows: bool) -> None:
        j = [feature.column for feature in model.schema.features].index(column)
        is_category, curve = model.schema.features[j].levels > 0, effect(model, column, _POINTS)
        if is_category:
            curve = curve.iloc[:_LEVELS]  # The commonest.
        if not rows and len(curve):
            curve = curve[showable(model, j, curve.index, named=False)]
        ordered = curve.index.dtype.kind in "iufmM" or curve.index.inferred_type == "time"
        self.levels = is_category or not ordered or len(curve) <= 2  # Listed by name, and not along an axis.
        self.column = str(curve.index.name)
        self.places = curve.index
        if self.levels:
            curve = curve if rows else curve[showable(model, j, curve.index, named=True)]
            curve = curve.iloc[evenly(len(curve), _LEVELS)]
            self.places = pd.Index(cells(curve.index, 60))
        elif curve.index.dtype.kind in "mO":  # Durations, or times of day.
            self.column += ", in hours"
            self.places = pd.to_timedelta(curve.index.astype(str)) / pd.Timedelta(hours=1)
        # (places, outputs). A hazard ratio reads better than its logarithm.
        self.answers = np.exp(curve.to_numpy()) if model.loss.censored else curve.to_numpy()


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
        effects = [Effect(model, name, rows=rows) for name in leading]
        self.effects = [it for it in effects if len(it.places) > 1]
        outputs, names = _outputs(model, self.effects), class_names(output_names(model))
        self.outputs = [names[k] for k in outputs]  # The targets or classes that the effects follow.
        for each in self.effects:
            each.answers = each.answers[:, outputs]
        answers = np.concatenate([it.answers for it in self.effects] or [np.zeros(1)])
        self.span = float(answers.min()), float(answers.max())  # The effects share one scale.
        weighed = {machine.name for machine in model.machines}
        notes = [line.note for line in model.ledger if line.kernel in weighed]
        self.periods = [note for note in notes if note.startswith("period")]
        banks = [it for it in model.machines if isinstance(it.solution.expansion, LearnedCenters)]
        heaviest = max(banks, key=lambda machine: machine.weight) if centers and banks else None
        self.prototypes = heaviest and Prototypes(model, heaviest, list(self.importances))


def _outputs(model: Model, effects: list[Effect]) -> list[int]:
    """The first target, the class of interest, or the classes whose chances move most."""
    if model.classes is None or not effects:
        return [0]
    if len(model.classes) == 2:
        return [positive_class(model)]
    moves = np.sum([np.ptp(it.answers, axis=0) for it in effects], 0)
    return sorted((-moves).argsort(stable=True)[:_OUTPUTS].tolist())
