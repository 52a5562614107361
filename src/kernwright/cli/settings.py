"""From `fit`'s options to an estimator's settings."""

from collections.abc import Sequence
from typing import Any

from kernwright.cli.inputs import InputTable
from kernwright.cli.options import split_commas
from kernwright.errors import InputError
from kernwright.tables.names import quote

_ONLY_FOR = {
    "regression": ("loss", "exposure", "tweedie_power", "quantile"),
    "classification": ("threshold",),
}
_ONLY_WITH = {"tweedie_power": "tweedie", "quantile": "quantile"}


def flag(setting: str) -> str:
    """The option that has a setting's name."""
    return "--" + setting.replace("_", "-")


def implied_task(task: str | None, settings: dict[str, Any]) -> str | None:
    """The task that was asked for, by name or by a setting that only it has."""
    for needed, names in _ONLY_FOR.items():
        for name in names:
            if name in settings and (task := task or needed) != needed:
                raise InputError(f"{flag(name)} is for {needed}, but the task is {task}.")
    for name, loss in _ONLY_WITH.items():
        if name in settings and settings.get("loss") != loss:
            raise InputError(f"{flag(name)} needs --loss {loss}.")
    return task


def threshold_of(text: str | None) -> float | str | None:
    """A number as a number. Anything else is for the classifier to take or refuse."""
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


def directions(table: InputTable, values: Sequence[str] | None) -> dict[str, int]:
    """Read --monotone age=1,debt=-1."""
    whole = [value for value in values or () if value.count("=") == 1]
    found = {}
    for item in split_commas(values, whole):
        name, _, sign = item.rpartition("=")
        if not name or sign.strip() not in ("1", "+1", "-1", "0"):
            raise InputError(f"--monotone takes COL=1 (rising) or COL=-1 (falling), not {quote(item)}.")
        found[table.find(name, "--monotone")] = int(sign)
    return found


def special_codes(table: InputTable, values: Sequence[str] | None) -> dict[str, list[float]]:
    """Read --special-values months=-7,-8."""
    found: dict[str, list[float]] = {}
    for item in values or ():
        name, _, codes = item.rpartition("=")
        try:
            numbers = [float(code) for code in codes.split(",")]
        except ValueError:
            name = ""
        if not name:
            raise InputError(f"--special-values takes COL=CODE,CODE, such as age=-7,-8, not {quote(item)}.")
        found.setdefault(table.find(name, "--special-values"), []).extend(numbers)
    return found
