"""`kernwright predict`: a line of predictions for each row of a table."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import kernwright as kw
from kernwright.cli import cluster, options
from kernwright.cli.outputs import check_output, per_target, prediction_columns, write_table
from kernwright.cli.terminal import collecting_warnings, remark, working
from kernwright.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_EVIDENCE = "Evidence"


def _option(metavar: str | None, text: str, *names: str, **checks: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=_EVIDENCE, **checks)


def predict(
    context: typer.Context,
    model: options.ModelArgument,
    table: options.TableArgument,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Where to write the CSV; standard output if not given."),
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="Columns to copy into the output, such as an id.")
    ] = None,
    interval: Annotated[
        float | None, _option("P", "Add a range, or a set of classes, that holds this often, such as 0.9.")
    ] = None,
    abstain: Annotated[bool, _option(None, "Flag the rows too unfamiliar to trust.", "--abstain")] = False,
    rate: Annotated[
        float | None, _option("P", "The share of ordinary rows that --abstain flags; 0.01 if not given.")
    ] = None,
    reasons: Annotated[int | None, _option("N", "Add the columns that moved each row most.", min=1)] = None,
    times: Annotated[
        list[str] | None, _option("T", "Survival: add the chance of lasting past each of these times.")
    ] = None,
    sheet: options.Sheet = None,
    separator: options.Separator = None,
    decimal: options.Decimal = None,
    dayfirst: options.DayFirst = None,
    ray: cluster.Address = None,
) -> None:
    """Predict each row of a table, in order, with probabilities for classes."""
    if ray is not None:
        cluster.predict(context)
        return
    import pandas as pd

    from kernwright.cli.inputs import InputTable

    out = None if str(out) == "-" else out
    check_output(out, model, table)
    for option, share in (("--interval", interval), ("--rate", rate)):
        if share is not None and not 0 < share < 1:
            raise InputError(f"{option} must be above 0 and below 1, not {share:g}.")
    if rate is not None and not abstain:
        raise InputError("--rate needs --abstain.")
    with collecting_warnings():
        source = InputTable.read(table, sheet, separator, decimal, dayfirst)
        kept = source.as_written(source.columns(keep, "--keep"))
        fitted = kw.load(model)
        X = source.typed_like(fitted.model_.schema)
        with working():
            columns = _predictions(fitted, X)
            columns |= _survival(fitted, X, options.split_commas(times)) if times else {}
            columns |= _interval(fitted, X, interval) if interval else {}
            columns |= _abstention(fitted, X, rate or 0.01) if abstain else {}
            columns |= _reasons(fitted, X, reasons) if reasons else {}
    if clash := [name for name in kept.columns if name in columns]:
        raise InputError(f"Cannot keep the column {clash[0]!r}: the output has one of that name. Rename it.")
    write_table(kept.join(pd.DataFrame(columns)), out)
    if out is not None:
        remark(f"Wrote {len(kept):,} {'prediction' if len(kept) == 1 else 'predictions'} to {out}.")


def _predictions(fitted: Any, X: "pd.DataFrame") -> dict[str, Any]:
    if not hasattr(fitted, "classes_"):
        return prediction_columns(fitted, fitted.predict(X))
    chances = fitted.predict_proba(X)
    # Without a threshold the predicted class is the likeliest, so one pass over the rows gives both.
    labels = fitted.classes_[chances.argmax(axis=1)] if fitted.threshold is None else fitted.predict(X)
    return {"prediction": labels, **prediction_columns(fitted, chances)}


def _survival(fitted: Any, X: "pd.DataFrame", times: list[str]) -> dict[str, Any]:
    if not isinstance(fitted, kw.KernelSurvival):
        raise InputError("--times is for a survival model.")
    curves = fitted.predict_survival_function(X, times).to_numpy()
    return {f"survival_{time}": curves[:, at] for at, time in enumerate(times)}


def _interval(fitted: Any, X: "pd.DataFrame", coverage: float) -> dict[str, Any]:
    if hasattr(fitted, "classes_"):
        labels = fitted.classes_.astype(str)
        return {"set": ["|".join(labels[row]) for row in fitted.predict_set(X, coverage)]}
    if isinstance(fitted, kw.KernelSurvival):
        raise InputError("A survival model has no --interval. Ask for survival probabilities with --times.")
    ends = fitted.predict_interval(X, coverage)
    return per_target(fitted, "lower", ends[..., 0]) | per_target(fitted, "upper", ends[..., 1])


def _abstention(fitted: Any, X: "pd.DataFrame", rate: float) -> dict[str, Any]:
    familiarity = fitted.familiarity(X)
    return {"familiarity": familiarity, "abstain": familiarity <= rate}  # What `abstain` gives, in one pass.


def _reasons(fitted: Any, X: "pd.DataFrame", top: int) -> dict[str, Any]:
    found = fitted.reasons(X, top)
    remark(f"Effects are on the raw prediction, against its mean over {len(found.reference)} typical rows.")
    targets = 1 if isinstance(fitted, kw.KernelSurvival) else len(fitted.target_names_)
    several = hasattr(fitted, "classes_") or targets > 1
    columns = {"reasons_for": found.target} if several else {}
    for rank, lines in found.top.groupby("rank"):
        columns[f"reason_{rank}"] = lines["column"].to_numpy()
        columns[f"reason_{rank}_effect"] = lines["effect"].to_numpy()
    return columns
