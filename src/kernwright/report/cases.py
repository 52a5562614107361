"""A few held-out rows, each with the training rows that stood behind its prediction."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from kernwright.errors import InputError
from kernwright.evidence.explanation import Explanation, explain
from kernwright.evidence.signals import exposure_of
from kernwright.evidence.votes import require_witnesses, witness_rows
from kernwright.report.caution import Coverage
from kernwright.report.formats import cell, number, percent
from kernwright.report.outcomes import Outcomes
from kernwright.report.unseen import Unseen, solved_on

_CASES = 20
_EXTREMES = 3
_WITNESSES = 7
_COLUMNS = 5
_RATE = 0.01  # As `abstain` has it.


@dataclass(frozen=True)
class Witness:
    """A training row, or a learned center."""

    label: str
    share: float
    outcome: str
    values: list[str]


@dataclass(frozen=True)
class Case:
    """One held-out row."""

    label: str
    kind: str  # Why it was picked.
    predicted: str
    actual: str
    leeway: str  # Its 90% interval or set.
    familiarity: float
    faults: list[str]
    effective_witnesses: float
    values: list[str]
    witnesses: list[Witness]


@dataclass(frozen=True)
class Cases:
    """The cases, shown in the most important columns."""

    columns: list[str]
    cases: list[Case]
    solved: int  # Rows that could be witnesses; 0 if only centers can.
    support: int


def cases_of(
    held: Outcomes, unseen: Unseen, coverage: Coverage | None, columns: list[str], budget: int
) -> Cases | None:
    """None for a model whose solver keeps no witnesses."""
    try:
        require_witnesses(held.model)
    except InputError:
        return None
    assert held.model.training is not None
    kinds = _pick(held, unseen)
    positions = unseen.positions[list(kinds)]
    x, schema = held.data.x[positions], held.model.schema
    model, own = solved_on(held.model, unseen.support, x), schema.decode(x[:, : len(schema.features)].numpy())
    shown = [name for name in columns if name in own][:_COLUMNS]
    found = explain(model, x, top=_WITNESSES, target=None, rate=_RATE, budget=budget)
    cases = [
        Case(
            label=cell(held.model.training.labels[int(held.rows[at])]),
            kind=kind,
            predicted=_prediction(held, at),
            actual=_outcome(held, int(held.rows[at])),
            leeway=coverage.leeway(held, at) if coverage else "",
            familiarity=float(unseen.familiarity[place]),
            faults=_faults(found, k) if unseen.familiarity[place] <= _RATE else [],
            effective_witnesses=float(found.effective_witnesses[k]),
            values=[cell(own[name].iloc[k], 24) for name in shown],
            witnesses=_witnesses(held, found.witnesses[found.witnesses["row"] == k], own.columns, shown),
        )
        for k, (at, (place, kind)) in enumerate(zip(positions.tolist(), kinds.items(), strict=True))
    ]
    return Cases(shown, cases, witness_rows(model), len(unseen.support))


def _pick(held: Outcomes, unseen: Unseen) -> dict[int, str]:
    """Places in `unseen`: rows drawn at random, then the worst misses and the least familiar."""
    raw, y = held.raw[unseen.positions], held.data.y[unseen.positions]
    loss = held.model.loss
    # A survival row has no loss of its own, but its gradient is the events expected less those seen.
    misses = loss.gradient(raw, y)[:, 0].abs() if held.task == "survival" else loss.pointwise(raw, y)
    extremes = dict.fromkeys(misses.argsort(descending=True)[:_EXTREMES].tolist(), "Largest misses")
    for place in unseen.familiarity.argsort(kind="stable")[:_EXTREMES].tolist():
        extremes.setdefault(place, "Least familiar")
    drawn = [
        place for place in np.random.default_rng(0).permutation(len(raw)).tolist() if place not in extremes
    ]
    return dict.fromkeys(drawn[: _CASES - len(extremes)], "Drawn at random") | extremes


def _prediction(held: Outcomes, at: int) -> str:
    predicted = held.predicted[at]
    if held.model.classes is not None:
        answer = int(held.decided(held.raw[[at]]))
        return f"{cell(held.model.classes[answer], 24)} ({percent(predicted[answer])})"
    if held.task == "survival":
        return f"riskier than {percent((held.predicted[:, 0] < predicted[0]).mean())}"
    return number(predicted[0] * float(exposure_of(held.data)[at]))


def _outcome(held: Outcomes, row: int) -> str:
    """What happened to a training row."""
    assert held.model.training is not None
    data = held.model.training.data
    y = data.y[row].numpy()
    if held.model.classes is not None:
        return cell(held.model.classes[y.argmax()], 24)
    if held.task == "survival":
        return f"event at {cell(y[0])}" if y[1] else f"none by {cell(y[0])}"
    return cell(y[0] * float(exposure_of(data.take(slice(row, row + 1)))))


def _faults(found: Explanation, k: int) -> list[str]:
    faults = found.faults[found.faults["row"] == k][:_COLUMNS]
    return [
        f"{cell(column)} is {reason}"
        for column, reason in zip(faults["column"], faults["reason"], strict=True)
    ]


def _witnesses(held: Outcomes, frame: pd.DataFrame, columns: pd.Index, shown: list[str]) -> list[Witness]:
    assert held.model.training is not None
    # The user's columns come last, and one may have been renamed so as not to clash with ours.
    values = frame.iloc[:, -len(columns) :].set_axis(columns, axis=1)[shown].astype(object).to_numpy()
    witnesses = []
    for who, share, target, cells in zip(
        frame["witness"], frame["share"], frame["target"], values, strict=True
    ):
        if isinstance(who, str) or not witness_rows(held.model):
            label, outcome = f"center {str(who).removeprefix('center ')}", cell(target, 24)
        else:
            label, outcome = cell(held.model.training.labels[who]), _outcome(held, who)
        witnesses.append(Witness(label, share, outcome, [cell(value, 24) for value in cells]))
    return witnesses
