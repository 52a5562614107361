"""Auditing kernels on a table: which ones overfit, and what in-sample selection would have cost."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch

from kernwright.data.rows.data import Data
from kernwright.data.rows.targets import target_frame
from kernwright.fit.portfolio import seasonal_kernel
from kernwright.kernels import RBF
from kernwright.model.ledger import size_of
from kernwright.selection import AlphaPath, KernelFusion, LeakWarning, Study
from kernwright.selection.credit import mean_error, require_axis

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
        from kernwright.report.study import write_audit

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
        if seasonal := seasonal_kernel(data["support"]):
            kernels[seasonal.name] = seasonal
    built = {str(name): kernel for name, kernel in study.build_all(kernels).items()}
    ledger = study.ledger(built)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", LeakWarning)  # Showing the leak is the point.
        paths = {name: study.alpha_path(kernel) for name, kernel in built.items()}
        fusions = {by: study.fuse(built, criterion=by) for by in ("sure", "query")}
    maps = {axis: study.capacity_map(axis) for axis in axes}
    rows = {"table": len(y), **{side: len(part) for side, part in data.items()}}
    sentences = [
        *_on_credit(ledger),
        *_on_selection(fusions, data["test"]),
        *(_on_capacity(axis, table) for axis, table in maps.items()),
    ]
    names = [str(name) for name in target_frame(y)[0].columns]
    notes = _notes(rows, study.task, len(names) > 1, options)
    return Audit(", ".join(names), study.task, rows, sentences, notes, ledger, paths, fusions, maps)


def _label_free(support: Data) -> RBF:
    """An RBF kernel fixed at its initial length scale, which depends on no label."""
    start = RBF()
    start.prepare(support)
    return RBF(float(start.log_length_scale_.detach().exp()))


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


def _on_credit(ledger: pd.DataFrame) -> list[str]:
    """Which kernels memorize their labels, the worst first, and which one does best on the query rows."""
    flagged = ledger[ledger["memorizing"]]
    worst_first = (flagged["left_out"] / flagged["error"]).sort_values().index
    sentences = [
        f"The {name} kernel is over-credited: it scores {line.support:.2f} on the rows that built it, and "
        f"{line.query:.2f} on rows that it never saw. It is memorizing: leave-one-out promises an error of "
        f"{size_of(line.left_out)}, and new rows give {size_of(line.error)}."
        for name, line in flagged.loc[worst_first].iterrows()
    ]
    if not sentences:
        widest = ledger["gap"].idxmax()
        sentences.append(
            "No kernel is clearly over-credited: none that was built from the labels does worse on new rows "
            f"than its leave-one-out error promises, beyond chance. The widest gap is the {widest} kernel's, "
            f"from {ledger.at[widest, 'support']:.2f} on its own rows to {ledger.at[widest, 'query']:.2f}."
        )
    best, claimant = ledger["query"].idxmax(), ledger["support"].idxmax()
    earned, doubt = ledger.loc[best, ["query", "query_se"]]
    if not earned > 2 * doubt:
        return [*sentences, "On rows that it never saw, no kernel clearly beats predicting the mean."]
    verdict = f"The {best} kernel does best on rows that it never saw, scoring {earned:.2f} ± {doubt:.2f}."
    if claimant != best:
        verdict += f" Support scores would pick {claimant}, which earns {ledger.at[claimant, 'query']:.2f}."
    return [*sentences, verdict]


def _on_selection(fusions: Mapping[str, KernelFusion], test: Data) -> list[str]:
    """What choosing in-sample would have cost, on the `test` rows."""
    inside, outside = fusions["sure"], fusions["query"]
    choices = f"In-sample, SURE chooses {_mix(inside)}. The query rows choose {_mix(outside)}."
    if not outside.test_error > 0:
        return [choices]
    extra = torch.from_numpy(inside.test_losses - outside.test_losses)
    change = inside.test_error / outside.test_error - 1
    cost = f"cost {change:.1%} more error" if change > 0 else "cost nothing here"
    chance = "" if abs(extra.mean()) > 2 * mean_error(extra, test) else " The difference is within chance."
    return [
        choices,
        f"In-sample selection would have {cost}: {size_of(inside.test_error)} against "
        f"{size_of(outside.test_error)}, on {len(extra):,} test rows that neither choice saw.{chance}",
    ]


def _on_capacity(axis: str, table: pd.DataFrame) -> str:
    """How the gap moves along one axis of the capacity map."""
    first, last = table.iloc[0], table.iloc[-1]
    return (
        f"As {axis.replace('_', ' ')} {'go' if axis.endswith('s') else 'goes'} from {table.index[0]} to "
        f"{table.index[-1]} ({first.parameters:,.0f} to {last.parameters:,.0f} parameters), the gap "
        f"between support and query error goes from {size_of(first.gap)} to {size_of(last.gap)}, and the "
        f"query error from {size_of(first.query_error)} to {size_of(last.query_error)}."
    )


def _mix(fusion: KernelFusion) -> str:
    weights = fusion.weights[fusion.weights >= 0.005].sort_values(ascending=False)
    return " + ".join(f"{weight:.2f} {name}" for name, weight in weights.items())
