"""A model's report: a plain summary that opens with the verdict, and the pages that show it."""

import logging
import os
from pathlib import Path

import numpy as np
from torch import Tensor

from kernwright.evaluation.decisions import thresholds
from kernwright.evaluation.measures import error_of_classes, error_of_numbers
from kernwright.losses.base import standard_error
from kernwright.losses.cox import concordant_pairs
from kernwright.model import Model
from kernwright.model.ledger import NAIVE, against_naive
from kernwright.model.variants import kinds_sentence
from kernwright.report import behaviour
from kernwright.report.cases import cases_of, largest_misses, sample_rows
from kernwright.report.columns import ColumnSummary
from kernwright.report.formats import BLANK, cell, clip, number, percent
from kernwright.report.outcomes import Outcomes
from kernwright.report.page import render, write_page
from kernwright.report.privacy import anonymized

log = logging.getLogger("kernwright")

_LONGEST = 700  # Characters. The opening quotes the targets' names.
_BASELINES = {
    "classification": "Always the commonest class",
    "survival": "A coin toss",
    "quantile regression": "One quantile for all",
}
Tile = tuple[str, str]  # A headline figure, and a remark under it.


def write_report(model: Model, path: str | os.PathLike[str], *, rows: bool, budget: int) -> Path:
    """Write the model's page."""
    from kernwright.report import charts  # Matplotlib is slow to import, and a notebook needs none of it.

    summary = Summary(model, rows=rows, budget=budget)
    return write_page(path, "report.html", charts=charts, task=model.loss.task, **vars(summary))


def notebook_view(model: Model, kind: str, sentence: str = "") -> str:
    """The verdict, or a `sentence` in its place, and the ledger as HTML, without scripts or rows."""
    model = anonymized(model)
    if sentence:
        verdict: object = {"sentences": [sentence], "doubts": []}
    else:
        verdict = Verdict(model, Outcomes(model) if model.has_held_out else None)
    return render("notebook.html", kind=kind, model=model, verdict=verdict)


class Summary:
    """Every figure of a report, computed within `budget` bytes. With `rows` false, none reveals a row."""

    def __init__(self, model: Model, *, rows: bool, budget: int) -> None:
        log.info("Measuring each column's effect")
        self.has_rows = rows and model.training is not None
        self.model = model if self.has_rows else anonymized(model)
        self.columns = ColumnSummary(self.model, rows=self.has_rows, centers=rows)
        self.held = Outcomes(self.model) if model.has_held_out else None
        self.verdict = Verdict(self.model, self.held)
        used = {feature.column for feature in model.schema.features}
        ranked = [name for name in self.columns.importances if name in used]
        self.behaviour = self.held and Behaviour(self.held, ranked, rows=self.has_rows, budget=budget)


class Behaviour:
    """What the held-out rows show. The `columns` come most important first."""

    def __init__(self, held: Outcomes, columns: list[str], *, rows: bool, budget: int) -> None:
        log.info("Gathering the evidence on held-out rows")
        sample = sample_rows(held, largest_misses(held) if rows else [])
        # Adjacent lines of the threshold table could reveal one row's weight.
        has_thresholds = len(held.class_names) == 2 and (rows or held.data.weight is None)
        self.agreements = behaviour.agreements(held, rows=rows)
        self.confusion = behaviour.Confusion(held) if held.task == "classification" else None
        self.thresholds = thresholds(held.model) if has_thresholds else None
        self.risk_groups = behaviour.risk_groups(held, rows=rows) if held.task == "survival" else []
        self.coverage = behaviour.coverage_of(held)
        self.declining = behaviour.risk_coverage(held, self.coverage, sample)
        self.segments = behaviour.weakest_segments(held, columns, rows=rows)
        self.cases = cases_of(held, sample, self.coverage, columns, budget) if rows else []


class Verdict:
    """What a reader needs first: from the held-out rows, or from the ledger if the model has none."""

    def __init__(self, model: Model, held: Outcomes | None) -> None:
        fused, chance = model.ledger[-1], 0.5 if model.loss.censored else 0.0
        self.doubts = []  # Warnings that the scores themselves give.
        if not fused.query - chance > 2 * np.nan_to_num(fused.query_se):
            self.doubts.append("On held-out rows the model is not clearly better than ignoring every column.")
        if held is not None and len(held) < 100:
            self.doubts.append(f"Only {len(held)} rows were held out, so every figure here is rough.")
        opening, tiles = _from_ledger(model) if held is None else _from_rows(held)
        context = kinds_sentence(model), against_naive(model.ledger, model.loss.measure)
        self.sentences = [*opening, *filter(None, context)]
        self.tiles = tiles | _last_tile(model, held)  # By their labels.
        self.targets = []  # With several: each one's name, RMSE and baseline RMSE.
        if held is not None and held.several:
            own, trivial = (held.squared_errors(raw) ** 0.5 for raw in (held.raw, held.baseline))
            self.targets = list(zip(map(cell, model.target_names), own, trivial, strict=True))


def _from_rows(held: Outcomes) -> tuple[list[str], dict[str, Tile]]:
    members = held.model.kept.held_out.members
    booster = members.get(_booster(held.model))
    rivals = {"This model": held.raw, "Plain booster": booster}
    if NAIVE in members:
        rivals["Same as a season ago"] = members[NAIVE]
    else:
        rivals[_BASELINES.get(held.task, "Always the average")] = held.baseline
    sentences = [clip(_opening(held), _LONGEST), *([] if booster is None else [_against(held, booster)])]
    return sentences, {label: _tile(held, raw) for label, raw in rivals.items()}


def _from_ledger(model: Model) -> tuple[list[str], dict[str, Tile]]:
    fused, measure, task = model.ledger[-1], model.loss.measure, model.loss.task
    errors = {"This model": fused.error}
    for line in model.ledger:
        if line.kernel == _booster(model) and not line.note.startswith("stopped"):
            errors["Plain booster"] = line.error
    # A score is the share of the baseline's loss that was removed, so that loss can be read back.
    left = 1 - fused.query
    if task != "survival" and len(model.target_names) == 1 and left > 1e-9:
        errors["Ignoring every column"] = fused.error / (left**0.5 if task == "regression" else left)
    sentence = f"On rows that it never saw, the model's {measure} was {number(fused.error)}."
    return [sentence], {label: (number(error), measure) for label, error in errors.items()}


def _booster(model: Model) -> str:
    """In a monotone model "booster" is constrained, and the plain one is there for comparison."""
    return "free booster" if any(entry.kernel == "free booster" for entry in model.ledger) else "booster"


def _tile(held: Outcomes, raw: Tensor | None) -> Tile:
    if raw is None:
        return BLANK, "not fitted, or stopped early"
    error = held.error(raw=raw)
    if held.task == "classification":
        loss = held.model.loss.error(raw, held.data.y, held.data.weights())
        return percent(1 - error, 1), f"right; log loss {number(loss)}"
    if held.task == "survival":
        return percent(1 - error, 1), "of pairs in the right order"
    return held.text(error), held.measure


def _last_tile(model: Model, held: Outcomes | None) -> dict[str, Tile]:
    fused, task = model.ledger[-1], model.loss.task
    if task == "survival" and held is not None:
        return {"Events observed": (f"{held.actual[:, 1].sum():,.0f}", "the other rows were censored")}
    label = {"regression": "Variance explained", "survival": "Concordance"}.get(task)
    removed = f"{model.loss.measure[0].upper()}{model.loss.measure[1:]} removed"
    doubt = f"± {percent(fused.query_se, 1)}, one standard error" if fused.query_se > 0 else ""
    return {label or removed: (percent(fused.query, 1), doubt)}


def _opening(held: Outcomes) -> str:
    if held.task == "classification":
        return error_of_classes(held.model)
    if held.several:
        return error_of_numbers(held.model)
    return f"On {len(held.rows.unique()):,} rows that it never saw, the model {_expectation(held)}"


def _expectation(held: Outcomes) -> str:
    if held.task == "survival":
        return f"told which of two would have the event first {percent(1 - held.overall, 1)} of the time."
    predicted, actual = held.predicted[:, 0], held.actual[:, 0]
    if level := held.model.loss.quantile:
        below = percent(held.mean(actual <= predicted), 1)
        return f"had {below} of the actual values at or under its own, and aims for {percent(level, 1)}."
    if held.task == "log-link regression":
        exposure = held.data.exposures().numpy()[:, 0]
        totals = [float(np.sum(side * exposure)) for side in (predicted, actual)]
        own, truth = (number(total, spread=held.spread * len(held) ** 0.5) for total in totals)
        miss = number(float(np.mean(((predicted - actual) * exposure) ** 2)) ** 0.5)
        return f"predicted a total of {own} against an actual {truth}, and missed a row by about {miss}."
    misses = np.abs(predicted - actual)
    half, most = np.quantile(misses, [0.5, 0.9], weights=held.weight, method="inverted_cdf")
    return (
        f"missed by about {number(held.mean(misses**2) ** 0.5)} (root mean square). "
        f"Half of its misses were within {number(half)}, and nine in ten within {number(most)}."
    )


def _against(held: Outcomes, booster: Tensor) -> str:
    """A paired comparison with the booster, which is far more powerful than comparing two standard errors."""
    if held.task == "survival":
        (own, pairs), (other, _) = (concordant_pairs(raw, held.data.y) for raw in (held.raw, booster))
        gain = float((own - other).sum() / pairs.sum())
        se = standard_error(2 * (own - other - gain * pairs) / pairs.sum(), held.data)
    else:
        gain, se = held.model.loss.score(held.raw, booster, held.data)
    start = "By log loss it" if held.task == "classification" else "It"
    if not abs(gain) > 1e-4:
        return f"{start} is level with plain gradient boosting."
    margin = "by more than chance" if abs(gain) > 2 * se else "by a margin that could be chance"
    return f"{start} {'beats' if gain > 0 else 'trails'} plain gradient boosting, {margin}."
