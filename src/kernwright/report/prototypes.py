"""Learned centers, read as rows that could have been in the table."""

from dataclasses import dataclass

import torch

from kernwright.expansions import LearnedCenters
from kernwright.explain.votes import own_columns
from kernwright.explain.witnesses import witnesses_of
from kernwright.model import Model
from kernwright.model.outline import probe, typical_rows
from kernwright.report.formats import cells, number

_SHOWN = 8
_COLUMNS = 6


@dataclass(frozen=True)
class Prototype:
    """One center."""

    label: str
    nearest: float  # The share of rows to which no other center is nearer.
    answer: str  # What the model predicts for that row.
    values: list[str]


@dataclass(frozen=True)
class Prototypes:
    """The centers of one machine that stand for the most rows."""

    machine: str
    total: int
    columns: list[str]
    shown: list[Prototype]


@torch.no_grad()
def prototypes_of(model: Model, columns: list[str]) -> Prototypes | None:
    """Those of the weightiest machine whose centers moved freely, in the first few of `columns`."""
    banks = [(m, bank) for m in model.machines if isinstance(bank := m.solution.expansion, LearnedCenters)]
    if not banks:
        return None
    machine, bank = max(banks, key=lambda pair: pair[0].weight)
    z = bank.kernel.embed_all(model.level_means(typical_rows(model))).double()
    shares = torch.cdist(z, bank.centers).argmin(1).bincount(minlength=len(bank.centers)) / len(z)
    top = shares.argsort(descending=True, stable=True)[:_SHOWN]
    places = bank.places[top, : len(model.schema.features)]
    known, own = witnesses_of(model), own_columns(model)[machine.name]
    # A center can lie where no row could, so ask the model about the row that is shown.
    answers = model.loss.answer(probe(model, places)).numpy()
    values = model.decode(places)
    names, labels = [name for name in columns if name in values][:_COLUMNS], known.labels[own]
    shown, classes = [], [] if model.classes is None else cells(model.classes, 24)
    texts = [cells(values[name], 24) for name in names]
    for line, (center, given) in enumerate(zip(top.tolist(), answers, strict=True)):
        text = classes[given.argmax()] if classes else number(given[0])
        row = [column[line] for column in texts]
        shown.append(Prototype(str(labels[center]).removeprefix("center "), float(shares[center]), text, row))
    return Prototypes(machine.name, len(bank.centers), names, shown)
