"""The options of `fit` that are an estimator's settings. Each has the name of the one that it sets."""

from collections.abc import Callable, Sequence
from typing import Any

from kernwright.cli.options.groups import Options, columns, in_panel, seed, split_commas
from kernwright.errors import InputError

Find = Callable[[str, str], str]  # From a column's name and the option that gave it, to the table's spelling.

POSITIVE_HELP = "The class of interest. At a fit it is otherwise 1, true or yes, or else the rarer."
THRESHOLD_HELP = "Predict the class of interest from this probability; or f1, balanced."

_ONLY_FOR = {
    "regression": ("loss", "exposure", "tweedie_power", "quantile", "series", "horizon"),
    "classification": ("threshold", "pos_label"),
}
_ONLY_WITH = {"tweedie_power": "tweedie", "quantile": "quantile"}

target, scoring, fitting = in_panel("The kind of target"), in_panel("Scoring"), in_panel("Fitting")


class Solving(Options):
    """The settings that `compare` takes too."""

    alpha: float | None = fitting("A", "The ridge; learned if not given.")
    scale: bool = fitting(None, "Standardize numbers for the plain kernels.", True)
    random_state: int = seed(fitting)
    max_memory: str | None = fitting("SIZE", "A memory budget, such as 4GB.")
    n_jobs: int | None = fitting("N", "Threads; every core if not given.")


class Settings(Solving):
    loss: str | None = target("NAME", "squared_error, poisson, gamma, tweedie, quantile or huber.")
    exposure: str | None = target("COL", "What a count is per, such as years.")
    tweedie_power: float | None = target("P", "From 1 to 2; 1.5 if not given.")
    quantile: float | None = target("Q", "The quantile; 0.5 if not given.")
    pos_label: str | None = target("CLASS", POSITIVE_HELP, flag="--positive")
    threshold: str | None = target("P", THRESHOLD_HELP)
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
            "threshold": number_or_text(self.threshold),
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


def number_or_text(text: str | None) -> Any:
    """A number as a number. Anything else is for the estimator to take or refuse."""
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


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
