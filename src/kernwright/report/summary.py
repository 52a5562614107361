"""A model's report: a plain summary, and the page that shows it."""

import logging
import os
from pathlib import Path

from kernwright.evaluation.decisions import thresholds
from kernwright.model import Model
from kernwright.report import charts
from kernwright.report.behaviour import Confusion, agreements, risk_groups
from kernwright.report.cases import cases_of, largest_misses
from kernwright.report.columns import ColumnSummary
from kernwright.report.coverage import coverage_of, risk_coverage
from kernwright.report.folds import sample_rows
from kernwright.report.outcomes import Outcomes, target_of
from kernwright.report.page import write_page
from kernwright.report.privacy import anonymized
from kernwright.report.segments import weakest_segments
from kernwright.report.verdict import Verdict

log = logging.getLogger("kernwright")


class Behaviour:
    """What the held-out rows show. The `columns` come most important first."""

    def __init__(self, held: Outcomes, columns: list[str], *, rows: bool, budget: int) -> None:
        log.info("Gathering the evidence on held-out rows")
        sample = sample_rows(held, largest_misses(held) if rows else [])
        # Adjacent lines of the threshold table could reveal one row's weight.
        has_thresholds = len(held.class_names) == 2 and (rows or held.data.weight is None)
        self.agreements = agreements(held, rows=rows)
        self.confusion = Confusion(held) if held.task == "classification" else None
        self.thresholds = thresholds(held.model) if has_thresholds else None
        self.risk_groups = risk_groups(held, rows=rows) if held.task == "survival" else []
        self.coverage = coverage_of(held)
        self.declining = risk_coverage(held, self.coverage, sample)
        self.segments = weakest_segments(held, columns, rows=rows)
        self.cases = cases_of(held, sample, self.coverage, columns, budget) if rows else None


class Summary:
    """Every figure of a report, computed within `budget` bytes. With `rows` false, none reveals a row."""

    def __init__(self, model: Model, *, rows: bool, budget: int) -> None:
        log.info("Measuring each column's effect")
        self.has_rows = rows and model.training is not None
        self.model = model if self.has_rows else anonymized(model)
        self.target = target_of(model)
        self.columns = ColumnSummary(self.model, rows=self.has_rows, centers=rows)
        self.held = Outcomes(self.model) if model.has_held_out else None
        self.verdict = Verdict(self.model, self.held)
        ranked = list(self.columns.importances)
        self.behaviour = self.held and Behaviour(self.held, ranked, rows=self.has_rows, budget=budget)


def write_report(model: Model, path: str | os.PathLike[str], *, rows: bool, budget: int) -> Path:
    """Write the model's page."""
    summary = Summary(model, rows=rows, budget=budget)
    return write_page(path, "report.html", charts=charts, task=model.loss.task, **vars(summary))
