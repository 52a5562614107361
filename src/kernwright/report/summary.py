"""A model's report: a plain summary, and the page that shows it."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from kernwright.evaluation.decisions import thresholds
from kernwright.model import Model
from kernwright.report import behaviour, charts
from kernwright.report.cases import Cases, cases_of, largest_misses
from kernwright.report.columns import ColumnSummary, column_summary
from kernwright.report.coverage import Coverage, RiskCoverage, coverage_of, risk_coverage
from kernwright.report.folds import fold_samples
from kernwright.report.outcomes import Outcomes, target_of
from kernwright.report.page import write_page
from kernwright.report.privacy import veiled
from kernwright.report.segments import Segment, weakest_segments
from kernwright.report.verdict import Verdict, verdict_of

log = logging.getLogger("kernwright")


@dataclass(frozen=True)
class Behaviour:
    """What the held-out rows show."""

    held: Outcomes
    agreements: list[behaviour.Agreement]
    confusion: behaviour.Confusion | None
    thresholds: pd.DataFrame | None
    risk_groups: list[behaviour.RiskGroup]
    coverage: Coverage | None
    declining: RiskCoverage | None
    segments: list[Segment]
    cases: Cases | None


@dataclass(frozen=True)
class Summary:
    """Every figure of a report."""

    model: Model  # As the page may show it.
    verdict: Verdict
    columns: ColumnSummary
    behaviour: Behaviour | None  # None for a model that keeps no held-out rows.


def summarize(model: Model, *, rows: bool, budget: int) -> Summary:
    """Compute the report, within `budget` bytes. With `rows` false, it reveals no single row."""
    log.info("Measuring each column's effect")
    centers, rows = rows, rows and model.training is not None
    model = model if rows else veiled(model)
    held, used = Outcomes.of(model), column_summary(model, rows=rows, centers=centers)
    if held is None:
        return Summary(model, verdict_of(model, None), used, None)
    log.info("Gathering the evidence on held-out rows")
    columns = list(used.importances)
    worst = largest_misses(held) if rows else []
    samples, coverage = fold_samples(held, worst), coverage_of(held)
    # Adjacent lines of the threshold table could reveal one row's weight.
    found = Behaviour(
        held,
        behaviour.agreements(held, rows=rows),
        behaviour.confusion(held) if held.task == "classification" else None,
        thresholds(model) if len(held.class_names) == 2 and (rows or held.data.weight is None) else None,
        behaviour.risk_groups(held, rows=rows) if held.task == "survival" else [],
        coverage,
        risk_coverage(held, coverage, samples),
        weakest_segments(held, columns, rows=rows),
        cases_of(held, samples, worst, coverage, columns, budget) if rows and samples else None,
    )
    return Summary(model, verdict_of(model, held), used, found)


def write_report(model: Model, path: str | os.PathLike[str], *, rows: bool, budget: int) -> Path:
    """Write the model's page."""
    summary = summarize(model, rows=rows, budget=budget)
    answers = np.concatenate([effect.answers for effect in summary.columns.effects] or [np.zeros(1)])
    span = float(answers.min()), float(answers.max())
    facts = {"task": model.loss.task, "target": target_of(model), "rows": rows}
    return write_page(path, "report.html", charts=charts, span=span, **facts, **vars(summary))
