"""A few held-out rows, each with the training rows that stood behind its prediction."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from kernwright.errors import InputError
from kernwright.explain.explanation import explain
from kernwright.explain.votes import require_witnesses, witness_rows
from kernwright.model import Model
from kernwright.report.coverage import Coverage
from kernwright.report.folds import solved_on
from kernwright.report.formats import LONGEST_CLASS, cell, cells, number, percent
from kernwright.report.outcomes import Outcomes
from kernwright.runtime.cache import remembered

_CASES = 20
_EXTREMES = 3
_WITNESSES = 7
_COLUMNS = 5


@dataclass(frozen=True)
class Witness:
    """A training row, or a learned center."""

    label: str
    share: float
    outcome: str
    values: list[str]
    shared: list[bool]  # Whether each value is the very one that the case has.


@dataclass(frozen=True)
class Case:
    """One held-out row."""

    label: str
    kind: str  # Why it was picked.
    predicted: str
    actual: str
    range: str  # Its 90% interval or set.
    familiarity: float
    faults: list[str]  # What makes it unfamiliar.
    effective_witnesses: float
    values: list[str]
    witnesses: list[Witness]
    solved: int  # Rows that could be its witnesses; 0 if only centers can.
    support: int


@dataclass(frozen=True)
class Cases:
    """The cases, shown in the most important columns."""

    columns: list[str]
    cases: list[Case]
    numbered: bool  # Whether labels count the table's rows from 1. If not, they are its index.


def largest_misses(held: Outcomes) -> list[int]:
    """Positions among all the held-out rows, the worst first. A row that was held out twice counts once."""
    loss, y = held.model.loss, held.data.y
    # A survival row has no loss of its own, so use its martingale residual, which is minus the gradient.
    misses = loss.gradient(held.raw, y)[:, 0].abs() if loss.censored else loss.pointwise(held.raw, y)
    order = misses.argsort(descending=True, stable=True).numpy()
    return order[~pd.Index(held.rows.numpy()[order]).duplicated()][:_EXTREMES].tolist()


def cases_of(
    held: Outcomes, sample: pd.DataFrame, coverage: Coverage | None, columns: list[str], budget: int
) -> Cases | None:
    """None for a model whose solver keeps no witnesses, or whose folds are too small."""
    try:
        require_witnesses(held.model)
    except InputError:
        return None
    if sample.empty:
        return None
    kinds, found = _pick(sample, largest_misses(held)), {}
    used = {feature.column for feature in held.model.schema.features}
    shown = [name for name in columns if name in used][:_COLUMNS]
    for fold, rows in sample[sample.index.isin(kinds)].groupby("fold"):
        x, support = held.data.x[rows.index.tolist()], held.model.kept.held_out.folds[fold].support
        model, own = solved_on(held.model, support, x), held.model.decode(x)
        account = explain(model, x, top=_WITNESSES, target=None, budget=budget)
        for k, (at, rank) in enumerate(rows["familiarity"].items()):
            votes, faults = (table[table["row"] == k] for table in (account.witnesses, account.faults))
            values, witnesses = _witnesses(held, votes, own.iloc[[k]], shown)
            found[at] = Case(
                label=_label(held.model, int(held.rows[at])),
                kind=kinds[at],
                predicted=_prediction(held, at),
                actual=_outcome(held, int(held.rows[at])),
                range=coverage.range_of(held, at) if coverage else "",
                familiarity=rank,
                faults=[f"{cell(it.column)} is {it.reason}" for it in faults[:_COLUMNS].itertuples()],
                effective_witnesses=float(account.effective_witnesses[k]),
                values=values,
                witnesses=witnesses,
                solved=witness_rows(model),
                support=len(support),
            )
    return Cases(cells(shown), [found[at] for at in kinds if at in found], _is_numbered(held.model))


def _pick(sample: pd.DataFrame, worst: list[int]) -> dict[int, str]:
    """Positions among the held-out rows: some at random from one fold, the worst, and the least familiar."""
    extremes = dict.fromkeys(worst, "Largest misses")
    for at in sample["familiarity"].sort_values(kind="stable").index[:_EXTREMES]:
        extremes.setdefault(at, "Least familiar")
    last = sample.index[sample["fold"] == sample["fold"].max()]
    drawn = [at for at in np.random.default_rng(0).permutation(last).tolist() if at not in extremes]
    return dict.fromkeys(drawn[: _CASES - len(extremes)], "Drawn at random") | extremes


@remembered
def _is_numbered(model: Model) -> bool:
    """Whether the table's index only counts its rows from 0, as a file's or an array's does."""
    labels = model.kept.labels
    return "from_file" in model.provenance or np.array_equal(labels, model.kept.positions.numpy())


def _label(model: Model, row: int) -> str:
    """A training row's name: its number from 1, as the command line has it, or else its index."""
    label = model.kept.labels[row]
    return str(label + 1) if _is_numbered(model) else cell(label)


def _prediction(held: Outcomes, at: int) -> str:
    predicted = held.predicted[at]
    if held.model.classes is not None:
        answer = held.decisions[at]
        return f"{held.class_names[answer]} ({percent(predicted[answer])})"
    if held.task == "survival":
        return f"riskier than {percent((held.predicted[:, 0] < predicted[0]).mean())}"
    return number(predicted[0] * float(held.data.exposures()[at]), spread=held.spread)


def _outcome(held: Outcomes, row: int) -> str:
    """What happened to a training row."""
    data = held.model.kept.data
    y = data.y[row].numpy()
    if held.model.classes is not None:
        return held.class_names[y.argmax()]
    if held.task == "survival":
        return f"{'event at' if y[1] else 'none by'} {cell(y[0], spread=held.spread)}"
    return cell(y[0] * float(data.exposures()[row]), spread=held.spread)


def _witnesses(
    held: Outcomes, frame: pd.DataFrame, own: pd.DataFrame, shown: list[str]
) -> tuple[list[str], list[Witness]]:
    """The values of the row `own`, and its witnesses, written so that those which differ look different."""
    # The user's columns come last, and one may have been renamed so as not to clash with ours.
    theirs = frame.iloc[:, -own.shape[1] :].set_axis(own.columns, axis=1)
    worded = {feature.column for feature in held.model.schema.features if feature.role == "text"}
    texts, shared = (np.empty((1 + len(frame), len(shown)), kind) for kind in (object, bool))
    for j, name in enumerate(shown):
        first, *_ = values = [*own[name], *theirs[name]]
        texts[:, j] = cells(values)
        # Of a text the model keeps only some words, which two different texts can share.
        known = name not in worded and not pd.isna(first)
        shared[:, j] = [known and not pd.isna(value) and value == first for value in values]
    witnesses = []
    for k, (who, share, target) in enumerate(frame[["witness", "share", "target"]].itertuples(False), 1):
        if isinstance(who, str) or not witness_rows(held.model):
            label = f"center {str(who).removeprefix('center ')}"
            outcome = cell(target, LONGEST_CLASS, spread=held.spread)
        else:
            label, outcome = _label(held.model, who), _outcome(held, who)
        witnesses.append(Witness(label, share, outcome, texts[k].tolist(), shared[k].tolist()))
    return texts[0].tolist(), witnesses
