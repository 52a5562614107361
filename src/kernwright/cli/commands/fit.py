"""`kernwright fit` and `demo`: from a table to a model and its ledger."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import kernwright as kw
from kernwright.cli import options
from kernwright.cli.files import HELD_OUT, MODEL, REPORT, check_output, write_table
from kernwright.cli.options import FORCE, JSON, RAY, Options, Source, columns, fitting, option, split_commas
from kernwright.cli.summary import print_summary, say_saved, summarize
from kernwright.cli.terminal import number, print_json, print_table, say, warned, working
from kernwright.errors import InputError

Find = Callable[[str, str], str]  # From a column's name and the option that gave it, to the table's spelling.

_ONLY_FOR = {
    "regression": ("loss", "exposure", "tweedie_power", "quantile", "series", "horizon"),
    "classification": ("threshold", "pos_label"),
}
_ONLY_WITH = {"tweedie_power": "tweedie", "quantile": "quantile"}
_DEMO_ROWS = 5
_DEMO_REPORT = Path("kernwright-demo.html")

target, scoring = options.in_panel("The kind of target"), options.in_panel("Scoring")


class FitRoles(options.Roles):
    event: str | None = target("COL", "Survival: 1 if the time ended in the event.")


class Settings(options.Solving):
    """The estimator's settings. Each option has the name of the one that it sets."""

    loss: str | None = target("NAME", "squared_error, poisson, gamma, tweedie, quantile or huber.")
    exposure: str | None = target("COL", "What a count is per, such as years.")
    tweedie_power: float | None = target("P", "From 1 to 2; 1.5 if not given.")
    quantile: float | None = target("Q", "The quantile; 0.5 if not given.")
    pos_label: str | None = target("CLASS", options.POSITIVE_HELP, flag="--positive")
    threshold: str | None = target("P", options.THRESHOLD_HELP)
    monotone: list[str] | None = columns("COL=1", "Predictions only rise with it; with -1, only fall.")
    special_values: list[str] | None = columns("COL=-7,-8", "Codes that are no amounts; repeat per column.")
    series: list[str] | None = columns("COLS", "With --time, what tells series apart, such as the store.")
    horizon: int | None = scoring("N", "With --time, how many periods to forecast.", min=1)
    gap: float | None = scoring("N", "With --time, how far ahead to score; days for a date.")
    cv: int | None = scoring("N", "The number of folds.", min=2)
    refit: bool = scoring(None, "After scoring, solve again on every row.", True)
    kernel: list[str] | None = fitting("NAME", "A kernel; several are fused.")
    solver: str | None = fitting("NAME", "How each kernel is solved.")
    fusion: str | None = fitting("NAME", "Fuse the machines or the kernels.")
    criterion: str | None = fitting("NAME", "Weigh kernels by query or sure.")
    time_limit: float | None = fitting("SECONDS", "Fit as well as this time allows.")
    device: str | None = fitting("NAME", "auto, cpu, cuda or cuda:N.")

    def for_estimator(self, find: Find) -> dict[str, Any]:
        """Those that were given, as an estimator takes them."""
        kernels = split_commas(self.kernel)
        read = {
            "kernel": kernels[0] if len(kernels) == 1 else kernels or "auto",
            "exposure": self.exposure and find(self.exposure, "--exposure"),
            "series": [find(name, "--series") for name in split_commas(self.series)],
            "threshold": options.number_or_text(self.threshold),
            "monotone": _directions(self.monotone or (), find),
            "special_values": _special_codes(self.special_values or (), find),
        }
        return {name: read.get(name, value) for name, value in self.given().items()}

    def implied_task(self, task: str | None) -> str | None:
        """The task that was asked for, by name or by a setting that only it has."""
        given = self.given()
        for needed, names in _ONLY_FOR.items():
            for name in names:
                if name in given and (task := task or needed) != needed:
                    raise InputError(f"{self.flag(name)} is for {needed}, but the task is {task}.")
        for name, loss in _ONLY_WITH.items():
            if name in given and self.loss != loss:
                raise InputError(f"{self.flag(name)} needs --loss {loss}.")
        return task


class Outputs(Options):
    out: Path | None = option("FILE", "Where to save the model.")
    report: Path | None = option("FILE", "Where to write an HTML page.")
    rows: bool | None = option(
        None,
        "Rows of the data in every output, or in none. With neither, the report has none.",
        flag="--rows/--no-rows",
    )
    eval_set: str | None = scoring("TABLE", "Score the final model on this.")
    oof_prediction: Path | None = scoring("FILE", "Where to write the held-out predictions, as CSV.")
    as_json: bool = JSON
    verbose: bool = option(None, "Also print the solvers, and every column.", False, "--verbose")
    force: bool = FORCE


def fit(roles: FitRoles, settings: Settings, wanted: Outputs, source: Source, ray: str | None = RAY) -> None:
    """Learn a model from a table, and show how well it does on rows it never saw."""
    from kernwright.report.privacy import without_cells

    out, report = wanted.out, wanted.report
    if ray is None:
        model, rows, skipped = _fit_here(source, roles, settings, wanted)
    else:
        options.check_for_ray(source, roles, settings, wanted)
        from kernwright.cli import cluster

        model, rows, skipped = cluster.fit(ray, source.table, roles, settings, out, wanted.force)
    if report is not None:
        with working():
            model.report(report, rows=bool(wanted.rows))
    if wanted.as_json:
        summary = summarize(model if wanted.rows else model._holding(without_cells(model.model_)))
        written = {"model": out, "holds_rows": model.model_.holds_rows, "report": report}
        public = None if wanted.rows else [*summary["columns"], *summary["target"]]
        print_json(summary | {"rows": rows, "skipped": skipped} | written, public)
        return
    print_summary(model, verbose=wanted.verbose)
    if out is None:
        say("The model was not saved; pass --out FILE to keep it.")
    else:
        say_saved(model, out)
    if ray is not None and out is not None and (cells := Path(f"{out}.cells")).expanduser().is_dir():
        say(f"Its cells are in {cells}; keep the two together.")
    if report is not None:
        say(f"Wrote the report to {report}. It holds {'rows' if wanted.rows else 'no row'} of the data.")


def _fit_here(source: Source, roles: FitRoles, asked: Settings, wanted: Outputs) -> tuple[Any, int, int]:
    """The model, fitted on this machine and saved, and how many rows were used and skipped."""
    import pandas as pd

    from kernwright.cli.tables import FitInputs
    from kernwright.model.outputs import per_output

    outputs = {MODEL: wanted.out, REPORT: wanted.report, HELD_OUT: wanted.oof_prediction}
    paths = [out.expanduser().resolve() for out in outputs.values() if out is not None]
    for kind, out in outputs.items():
        if out is not None and paths.count(out.expanduser().resolve()) > 1:
            raise InputError(f"{out} is named for two outputs. Give each its own file.")
        check_output(out, kind, wanted.force, source.table, wanted.eval_set)
    if wanted.oof_prediction is not None and wanted.rows is False:
        raise InputError("--oof-prediction writes a line for each training row, so leave --no-rows out.")
    if roles.event is not None and roles.task is not None:
        raise InputError("--event makes the task survival, so leave --task out.")
    table = source.read()
    settings = asked.for_estimator(table.find)
    task = asked.implied_task(roles.task if roles.event is None else "survival")
    inputs = FitInputs(table, roles, task, roles.event, settings)
    eval_table = None if wanted.eval_set is None else source.read(wanted.eval_set)
    model = inputs.fit(eval_table, keep_rows=wanted.rows is not False)
    # A report made later must show the warnings of reading too, and number the rows as the file does.
    provenance = model.model_.provenance | {"from_file": True}
    model.model_ = replace(model.model_, warnings=tuple(warned), provenance=provenance)
    # The model comes first: whatever becomes of the other outputs, the fit is not lost.
    if wanted.out is not None:
        model.save(wanted.out)
    if wanted.oof_prediction is not None:  # The line of a row that was never held out is empty.
        name = "probability" if inputs.task == "classification" else "prediction"
        held = per_output(model.model_, name, model.oof_prediction_)
        write_table([pd.DataFrame({"row": inputs.X.index + 1, **held})], wanted.oof_prediction, HELD_OUT)
    return model, len(inputs.X), inputs.skipped


class Demo(Options):
    report: Path | None = option("FILE", f"The page to write. By default, {_DEMO_REPORT}.")
    rows: bool = option(None, "Show some rows of the data in the page.", False, "--rows")


def demo(asked: Demo, force: bool = FORCE) -> None:
    """Fit a model on a small built-in table, then predict rows that it never saw."""
    from sklearn.datasets import load_diabetes
    from sklearn.model_selection import train_test_split

    report = asked.report or _DEMO_REPORT
    check_output(report, REPORT, force, about="" if asked.report else "<title>Model report: progression<")
    X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    X_train, X_new, y_train, y_new = train_test_split(X, y, test_size=0.2, random_state=0)
    say(f"Diabetes: how far the disease moves in a year, for {len(X)} patients. {len(X_new)} are set aside.")
    with working():
        model = kw.KernelRegressor().fit(X_train, y_train.rename("progression"))
    say()
    print_summary(model)
    predicted = model.predict(X_new)
    lines = {"patient": X_new.index + 1, "predicted": predicted.round(), "actual": y_new.to_numpy()}
    print_table("Some of the patients set aside", {name: it[:_DEMO_ROWS] for name, it in lines.items()})
    say(f"On all {len(X_new)} the error (RMSE) is {number(float(((y_new - predicted) ** 2).mean() ** 0.5))}.")
    with working():
        model.report(report, asked.rows)
    say()
    say(f"The model's report, to open in a browser: {report}")
    say("On your own table: kernwright fit TABLE --target COLUMN --out model.kw")


def _directions(values: Sequence[str], find: Find) -> dict[str, int]:
    """Read --monotone age=1,debt=-1."""
    found = {}
    for item in split_commas(values, [value for value in values if value.count("=") == 1]):
        name, _, sign = item.rpartition("=")
        if not name or sign.strip() not in ("1", "+1", "-1", "0"):
            raise InputError(f"--monotone takes COL=1 (rising) or COL=-1 (falling), not {item!r}.")
        found[find(name, "--monotone")] = int(sign)
    return found


def _special_codes(values: Sequence[str], find: Find) -> dict[str, list[float]]:
    """Read --special-values months=-7,-8."""
    found: dict[str, list[float]] = {}
    for item in values:
        name, _, codes = item.rpartition("=")
        try:
            numbers = [float(code) for code in codes.split(",")] if codes else []
        except ValueError:
            name = ""
        if not name:
            raise InputError(f"--special-values takes COL=CODE,CODE, such as age=-7,-8, not {item!r}.")
        found.setdefault(find(name, "--special-values"), []).extend(numbers)
    return found
