"""`kernwright predict` and `forecast`: a line of CSV for each row of a table, or each period to come."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import kernwright as kw
from kernwright.cli import options
from kernwright.cli.files import FORECASTS, PREDICTIONS
from kernwright.cli.options import RAY, Decision, Lines, ModelArgument, Options, Source, check_share, option
from kernwright.cli.terminal import remark, working
from kernwright.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_evidence = options.in_panel("Evidence")


class Wanted(Options):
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
    lines: Lines,
    wanted: Wanted,
    decision: Decision,
    source: Source,
    ray: str | None = RAY,
) -> None:
    """Predict each row of a table, in order, with probabilities for classes."""
    lines.check(PREDICTIONS, model, source.table)
    check_share("--interval", wanted.interval)
    check_share("--rate", wanted.rate)
    if wanted.rate is not None and not wanted.abstain:
        raise InputError("--rate needs --abstain.")
    if ray is None:
        lines.write(_predict_here(decision.load(model), source, wanted), PREDICTIONS)
        return
    if lines.as_json:
        raise InputError("--json is not supported with --ray. Leave one of the two out.")
    options.check_for_ray(source, wanted)
    from kernwright.cli import cluster

    fitted = options.tabular(decision.load(model), "--ray", "Leave it out.")
    cluster.predict(ray, fitted, source.table, wanted.keep, lines)


def _predict_here(fitted: Any, source: Source, wanted: Wanted) -> "pd.DataFrame":
    import pandas as pd

    from kernwright.model.outputs import answer_columns, per_output

    table, model = source.read(), fitted.model_
    kept, X = table.as_written(table.columns(wanted.keep, "--keep")), table.typed_like(model.inputs)
    with working():
        if model.classes is None:
            columns = per_output(model, "prediction", fitted.predict(X))
        else:  # One pass over the rows gives the classes and their probabilities.
            columns = answer_columns(model, fitted._raw(X))
        for name, values in _uncertainty(fitted, X, wanted):
            columns |= per_output(model, name, values)
        if wanted.reasons or wanted.reasons_for:
            columns |= _reasons(fitted, X, wanted.reasons or 4, wanted.reasons_for)
    if clash := [name for name in kept.columns if name in columns]:
        raise InputError(f"Cannot keep the column {clash[0]!r}: the output has one of that name. Rename it.")
    return kept.join(pd.DataFrame(columns))


def _uncertainty(fitted: Any, X: "pd.DataFrame", wanted: Wanted) -> Iterator[tuple[str, Any]]:
    """The name of each column that was asked for, and its values: (n,), or (n, targets)."""
    import numpy as np

    survival = isinstance(fitted, kw.KernelSurvival)
    if wanted.times and not survival:
        raise InputError("--times is for a survival model.")
    if wanted.interval and survival:
        raise InputError("A survival model has no --interval. Ask for survival probabilities with --times.")
    asked = [name for name in wanted.given() if name in ("std", "quantiles", "above", "below")]
    if asked and not isinstance(fitted, kw.KernelRegressor):
        raise InputError(f"--{asked[0]} is for a regression that was fitted without --series or --horizon.")
    if times := options.split_commas(wanted.times):
        curves = fitted.predict_survival_function(X, times).to_numpy()
        yield from ((f"survival_{time}", curves[:, at]) for at, time in enumerate(times))
    if wanted.interval and hasattr(fitted, "classes_"):
        labels = fitted.classes_.astype(str)
        sets = ["|".join(labels[row]) for row in fitted.predict_set(X, wanted.interval)]
        yield "set", np.array(sets, object)
    elif wanted.interval:
        ends = fitted.predict_interval(X, wanted.interval)
        yield from (("lower", ends[..., 0]), ("upper", ends[..., 1]))
    if wanted.std:
        yield "std", fitted.predict(X, return_std=True)[1]
    if levels := options.split_commas(wanted.quantiles):
        values = fitted.predict_quantiles(X, levels)
        yield from ((f"quantile_{level}", values[..., at]) for at, level in enumerate(levels))
    if wanted.above is not None or wanted.below is not None:
        yield "chance", fitted.predict_chance(X, wanted.above, wanted.below)
    if wanted.abstain:
        familiarity = fitted.familiarity(X)  # It settles `abstain` too, in one pass.
        yield from (("familiarity", familiarity), ("abstain", familiarity <= (wanted.rate or 0.01)))


def _reasons(fitted: Any, X: "pd.DataFrame", top: int, target: Any) -> dict[str, Any]:
    found = fitted.reasons(X, top, target=target)
    remark(f"Effects are on the raw prediction, against its mean over {len(found.reference)} typical rows.")
    if target is None and hasattr(fitted, "classes_") and fitted.model_.positive is None:
        remark("Each row's reasons are for its own predicted class. --reasons-for CLASS gives all one sign.")
    several = len(fitted.model_.baseline) > 1  # Classes, or targets.
    columns = {"reasons_for": found.target} if several else {}
    for rank, lines in found.top.groupby("rank"):
        columns[f"reason_{rank}"] = lines["column"].to_numpy()
        columns[f"reason_{rank}_effect"] = lines["effect"].to_numpy()
        columns[f"reason_{rank}_text"] = lines["text"].to_numpy()
    return columns


def forecast(
    model: ModelArgument,
    lines: Lines,
    interval: float | None = option("P", "Add a range that holds this often."),
) -> None:
    """Write the next periods of every series, for a model fitted with --series or --horizon."""
    lines.check(FORECASTS, model)
    check_share("--interval", interval)
    if not isinstance(fitted := kw.load(model), kw.KernelForecaster):
        raise InputError(f"{model} has no series to forecast. Fit it with --time, and --series or --horizon.")
    with working():
        found = fitted.forecast(interval)
    lines.write(found, FORECASTS)
