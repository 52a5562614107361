"""`kernwright predict` and `forecast`: a line of CSV for each row of a table, or each period to come."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import kernwright as kw
from kernwright.cli import cluster
from kernwright.cli.options.groups import (
    Force,
    Json,
    ModelArgument,
    Options,
    Source,
    check_share,
    file_option,
    in_panel,
    option,
    split_commas,
)
from kernwright.cli.options.saved import Decision, tabular
from kernwright.cli.output.files import FORECASTS, PREDICTIONS, check_output, write_table
from kernwright.cli.output.terminal import print_json, remark, working
from kernwright.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

OUT_HELP = "Where to write the CSV; standard output if not given."
_evidence = in_panel("Evidence")


class Wanted(Options):
    out: Path | None = option("FILE", OUT_HELP)
    keep: list[str] | None = option("COL", "Columns to copy into the output, such as an id.")
    interval: float | None = _evidence("P", "Add a range, or a set of classes, that holds this often.")
    std: bool = _evidence(None, "Add the standard deviation of a new observation.", False, "--std")
    quantiles: list[str] | None = _evidence("P", "Add these quantiles, such as 0.1,0.5,0.9.")
    above: float | None = _evidence("Y", "Add the chance of an outcome above this.")
    below: float | None = _evidence("Y", "Add the chance of an outcome below this, or between the two.")
    abstain: bool = _evidence(None, "Flag the rows too unfamiliar to trust.", False, "--abstain")
    rate: float | None = _evidence("P", "The share of ordinary rows that --abstain flags; 0.01 if not given.")
    reasons: int | None = _evidence("N", "Add the columns that moved each row most.", min=1)
    reasons_for: str | None = _evidence("CLASS", "The class or target that every row's reasons explain.")
    times: list[str] | None = _evidence("T", "Survival: add the chance of lasting past each of these times.")


def predict(
    model: ModelArgument,
    wanted: Wanted,
    decision: Decision,
    source: Source,
    as_json: Json = False,
    force: Force = False,
    ray: cluster.Address = None,
) -> None:
    """Predict each row of a table, in order, with probabilities for classes."""
    out = None if str(wanted.out) == "-" else wanted.out
    check_output(out, PREDICTIONS, force, model, source.table)
    check_share("--interval", wanted.interval)
    check_share("--rate", wanted.rate)
    if wanted.rate is not None and not wanted.abstain:
        raise InputError("--rate needs --abstain.")
    if ray is None:
        write_lines(_predict_here(decision.load(model), source, wanted), out, PREDICTIONS, as_json)
    elif as_json:
        raise InputError("--json is not supported with --ray. Leave one of the two out.")
    else:
        cluster.refuse_unsupported(source, wanted)
        count = cluster.predict(
            ray,
            tabular(decision.load(model), "--ray", "Leave it out."),
            source.table,
            wanted.keep,
            out,
            force,
        )
        _say_written(count, out, PREDICTIONS)


def _predict_here(fitted: Any, source: Source, wanted: Wanted) -> "pd.DataFrame":
    import pandas as pd

    table = source.read()
    kept, X = table.as_written(table.columns(wanted.keep, "--keep")), table.typed_like(fitted.model_.inputs)
    with working():
        columns = _predictions(fitted, X)
        columns |= _survival(fitted, X, split_commas(wanted.times)) if wanted.times else {}
        columns |= _interval(fitted, X, wanted.interval) if wanted.interval else {}
        columns |= _distribution(fitted, X, wanted)
        columns |= _abstention(fitted, X, wanted.rate or 0.01) if wanted.abstain else {}
        if wanted.reasons or wanted.reasons_for:
            columns |= _reasons(fitted, X, wanted.reasons or 4, wanted.reasons_for)
    if clash := [name for name in kept.columns if name in columns]:
        raise InputError(f"Cannot keep the column {clash[0]!r}: the output has one of that name. Rename it.")
    return kept.join(pd.DataFrame(columns))


def _predictions(fitted: Any, X: "pd.DataFrame") -> dict[str, Any]:
    from kernwright.model.outputs import answer_columns, per_output

    if hasattr(fitted, "classes_"):  # One pass over the rows gives the classes and their probabilities.
        return answer_columns(fitted.model_, fitted._raw(X))
    return per_output(fitted.model_, "prediction", fitted.predict(X))


def _survival(fitted: Any, X: "pd.DataFrame", times: list[str]) -> dict[str, Any]:
    if not isinstance(fitted, kw.KernelSurvival):
        raise InputError("--times is for a survival model.")
    curves = fitted.predict_survival_function(X, times).to_numpy()
    return {f"survival_{time}": curves[:, at] for at, time in enumerate(times)}


def _interval(fitted: Any, X: "pd.DataFrame", coverage: float) -> dict[str, Any]:
    from kernwright.model.outputs import per_output

    if hasattr(fitted, "classes_"):
        labels = fitted.classes_.astype(str)
        return {"set": ["|".join(labels[row]) for row in fitted.predict_set(X, coverage)]}
    if isinstance(fitted, kw.KernelSurvival):
        raise InputError("A survival model has no --interval. Ask for survival probabilities with --times.")
    ends = fitted.predict_interval(X, coverage)
    return per_output(fitted.model_, "lower", ends[..., 0]) | per_output(fitted.model_, "upper", ends[..., 1])


def _distribution(fitted: Any, X: "pd.DataFrame", wanted: Wanted) -> dict[str, Any]:
    from kernwright.model.outputs import per_output

    asked, found = [name for name in wanted.given() if name in ("std", "quantiles", "above", "below")], {}
    if asked and not isinstance(fitted, kw.KernelRegressor):
        raise InputError(f"--{asked[0]} is for a regression that was fitted without --series or --horizon.")
    if wanted.std:
        found["std"] = fitted.predict(X, return_std=True)[1]
    if levels := split_commas(wanted.quantiles):
        values = fitted.predict_quantiles(X, levels)
        found |= {f"quantile_{level}": values[..., at] for at, level in enumerate(levels)}
    if wanted.above is not None or wanted.below is not None:
        found["chance"] = fitted.predict_chance(X, wanted.above, wanted.below)
    return {
        key: it
        for name, values in found.items()
        for key, it in per_output(fitted.model_, name, values).items()
    }


def _abstention(fitted: Any, X: "pd.DataFrame", rate: float) -> dict[str, Any]:
    familiarity = fitted.familiarity(X)
    return {"familiarity": familiarity, "abstain": familiarity <= rate}  # What `abstain` gives, in one pass.


def _reasons(fitted: Any, X: "pd.DataFrame", top: int, target: Any) -> dict[str, Any]:
    found = fitted.reasons(X, top, target=target)
    remark(f"Effects are on the raw prediction, against its mean over {len(found.reference)} typical rows.")
    if target is None and hasattr(fitted, "classes_") and fitted.model_.positive is None:
        remark("Each row's reasons are for its own predicted class. --reasons-for CLASS gives all one sign.")
    targets = 1 if isinstance(fitted, kw.KernelSurvival) else len(fitted.target_names_)
    several = hasattr(fitted, "classes_") or targets > 1
    columns = {"reasons_for": found.target} if several else {}
    for rank, lines in found.top.groupby("rank"):
        columns[f"reason_{rank}"] = lines["column"].to_numpy()
        columns[f"reason_{rank}_effect"] = lines["effect"].to_numpy()
        columns[f"reason_{rank}_text"] = lines["text"].to_numpy()
    return columns


def forecast(
    model: ModelArgument,
    out: Annotated[Path | None, file_option(OUT_HELP)] = None,
    interval: Annotated[
        float | None, typer.Option(metavar="P", help="Add a range that holds this often.")
    ] = None,
    as_json: Json = False,
    force: Force = False,
) -> None:
    """Write the next periods of every series, for a model fitted with --series or --horizon."""
    out = None if str(out) == "-" else out
    check_output(out, FORECASTS, force, model)
    check_share("--interval", interval)
    if not isinstance(fitted := kw.load(model), kw.KernelForecaster):
        raise InputError(f"{model} has no series to forecast. Fit it with --time, and --series or --horizon.")
    with working():
        found = fitted.forecast(interval)
    write_lines(found, out, FORECASTS, as_json)


def write_lines(found: "pd.DataFrame", out: Path | None, kind: str, as_json: bool) -> None:
    """Write a command's rows as CSV, as JSON, or as both."""
    if as_json:
        print_json({kind: found.astype(object).where(found.notna(), None).to_dict("records")})
    if out is not None or not as_json:
        write_table([found], out, kind)
    _say_written(len(found), out, kind)


def _say_written(count: int, out: Path | None, kind: str) -> None:
    if out is not None:
        remark(f"Wrote {count:,} {kind.removesuffix('s') if count == 1 else kind} to {out}.")
