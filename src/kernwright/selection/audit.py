"""Auditing kernels on a table: which ones overfit, and what in-sample selection would have cost."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kernwright.data.rows.data import Data
from kernwright.fit.portfolio import seasonal_kernel
from kernwright.kernels import RBF
from kernwright.selection import AlphaPath, KernelFusion, LeakWarning, Study, findings
from kernwright.selection.capacity import require_axis

_KERNELS = ("rbf", "ard", "metric", "leaf")


@dataclass(frozen=True, repr=False)
class Audit:
    """What `audit` found. Printing it gives the findings.

    Attributes
    ----------
    findings : list of str
        The conclusions, in plain words.
    notes : list of str
        Which rows the figures come from, and what they mean.
    ledger : DataFrame
        As `Study.ledger` gives it.
    paths : dict
        Each kernel's `AlphaPath` on the support rows.
    fusions : dict
        The `KernelFusion` chosen by "sure", and the one chosen by "query".
    capacity : dict
        Each axis's `Study.capacity_map`.
    rows : dict
        How many rows the "table" has, and how many served as "support", "query" and "test".
    """

    target: str
    task: str
    rows: dict[str, int]
    findings: list[str]
    notes: list[str]
    ledger: pd.DataFrame
    paths: dict[str, AlphaPath]
    fusions: dict[str, KernelFusion]
    capacity: dict[str, pd.DataFrame]

    def __repr__(self) -> str:
        return "\n".join(self.findings)

    def to_dict(self) -> dict[str, Any]:
        """Everything as plain lists and dicts, as `kernwright audit --json` prints it."""
        figures = ("alpha", "noise", "support_error", "query_error", "test_error")
        return {
            "target": self.target,
            "task": self.task,
            "rows": dict(self.rows),
            "findings": list(self.findings),
            "notes": list(self.notes),
            "ledger": self.ledger.reset_index().to_dict("records"),
            "paths": {
                name: {"noise": path.noise, **path.table.reset_index().to_dict("list")}
                for name, path in self.paths.items()
            },
            "fusions": {
                by: {"weights": fusion.weights.to_dict(), **{name: getattr(fusion, name) for name in figures}}
                for by, fusion in self.fusions.items()
            },
            "capacity": {
                axis: table.reset_index(names="value").to_dict("records")
                for axis, table in self.capacity.items()
            },
        }

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the audit as one offline HTML page."""
        from kernwright.report.audit import write_audit

        write_audit(self.to_dict(), path)


def audit(
    X: Any, y: Any, *, kernels: Any = "auto", capacity: Sequence[str] = ("depth", "banks"), **options: Any
) -> Audit:
    """Judge kernels on a table by their ledger, ridge paths, fusion by SURE and by query, and capacity maps.

    Parameters
    ----------
    kernels : "auto", or a list or dict of kernels or names
        "auto" is rbf, ard, metric and leaf, with spectral if a column shows a period. Beside them stands
        "fixed rbf", which sees no label, to show how SURE does when its assumption holds.
    capacity : sequence of str
        Axes of `Study.capacity_map`.
    **options
        For `kernwright.selection.Study`: `time`, `groups`, `max_support`, `random_state` and the rest.
    """
    axes = [capacity] if isinstance(capacity, str) else list(capacity or ())
    for axis in axes:
        require_axis(axis)
    study = Study(X, y, **options)
    data = study.data
    if isinstance(kernels, str) and kernels == "auto":
        kernels = {"fixed rbf": _label_free(data["support"])} | {name: name for name in _KERNELS}
        kernels |= {found.name: found for found in filter(None, [seasonal_kernel(data["support"])])}
    built = {str(name): kernel for name, kernel in study.build_all(kernels).items()}
    ledger = study.ledger(built)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", LeakWarning)  # Showing the leak is the point.
        paths = {name: study.alpha_path(kernel) for name, kernel in built.items()}
        fusions = {by: study.fuse(built, criterion=by) for by in ("sure", "query")}
    maps = {axis: study.capacity_map(axis) for axis in axes}
    rows = {"table": len(y), **{side: len(part) for side, part in data.items()}}
    sentences = [
        *findings.on_credit(ledger),
        *findings.on_selection(fusions, data["test"]),
        *(findings.on_capacity(axis, table) for axis, table in maps.items()),
    ]
    notes = _notes(rows, study.task, np.ndim(y) > 1 and np.shape(y)[1] > 1, options)
    return Audit(_name(y), study.task, rows, sentences, notes, ledger, paths, fusions, maps)


def _label_free(support: Data) -> RBF:
    """An RBF kernel fixed at its initial length scale, which depends on no label."""
    (start := RBF()).prepare(support)
    return RBF(float(start.log_length_scale_.detach().exp()))


def _name(y: Any) -> str:
    names = y.columns if hasattr(y, "columns") else [getattr(y, "name", None) or "target"]
    return ", ".join(map(str, names))


def _notes(rows: dict[str, int], task: str, several: bool, options: dict[str, Any]) -> list[str]:
    units = "each divided by its spread" if several else "in its own units"
    judged = f"the target, {units}" if task == "regression" else "the classes, as one-hot targets"
    notes = [
        f"Of the {rows['table']:,} rows, {rows['support']:,} support rows built and solved each kernel, "
        f"{rows['query']:,} query rows scored it, and {rows['test']:,} test rows compared the two fusions.",
        f"Scores are R², and errors are root mean squares, of {judged}.",
        "The ledger solves each kernel at the ridge that it learned on the support rows.",
    ]
    if options.get("support") is not None or options.get("query") is not None:
        return notes
    if options.get("time") is not None:
        return [*notes, "Query and test rows are later than support rows, so drift can look like memorizing."]
    return notes if options.get("groups") is None else [*notes, "Whole groups were held out together."]
