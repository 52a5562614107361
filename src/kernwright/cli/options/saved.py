"""The options for a saved model: how it decides, and where a table has its true values."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import kernwright as kw
from kernwright.cli.options.groups import Options, in_panel, option
from kernwright.cli.options.settings import POSITIVE_HELP, THRESHOLD_HELP, number_or_text
from kernwright.errors import InputError

if TYPE_CHECKING:
    from kernwright.cli.inputs import InputTable

_deciding = in_panel("Deciding between two classes")


def tabular(fitted: Any, what: str, advice: str) -> Any:
    """A loaded model, unless it is a forecaster, for which `what` is refused."""
    if isinstance(fitted, kw.KernelForecaster):
        raise InputError(f"{what} cannot serve a model with --series or --horizon. {advice}")
    return fitted


class Decision(Options):
    positive: str | None = _deciding("CLASS", POSITIVE_HELP)
    threshold: str | None = _deciding("P", THRESHOLD_HELP)
    costs: str | None = _deciding("false_alarm=1,miss=5", "What each mistake costs; they set the threshold.")

    def prices(self) -> Any:
        """`costs` as Python takes them: named, or as a pair."""
        if self.costs is None:
            return None
        parts = [part.rpartition("=") for part in self.costs.split(",")]
        try:
            names, costs = [name.strip() for name, _, _ in parts], [float(cost) for _, _, cost in parts]
        except ValueError:
            raise InputError(f"--costs takes false_alarm=1,miss=5, or 1,5; not {self.costs!r}.") from None
        return dict(zip(names, costs, strict=True)) if any(names) else costs

    def load(self, path: Path) -> Any:
        """The saved model, deciding as these options say."""
        fitted = kw.load(path)
        if not self.given():
            return fitted
        if not hasattr(fitted, "with_threshold"):
            raise InputError(f"{self.flag(next(iter(self.given())))} is for a model of two classes.")
        threshold = number_or_text(self.threshold)
        return fitted.with_threshold(threshold, costs=self.prices(), pos_label=self.positive)


class Truth(Options):
    target: list[str] | None = option("COL", "The true values, if named otherwise than in training.")
    event: str | None = option("COL", "Survival: the event, if named otherwise.")
    weight: str | None = option("COL", "Each row's weight.")

    def rows_of(self, table: "InputTable", fitted: Any) -> tuple[Any, Any, Any]:
        """X, y and the weights of the rows that have a target."""
        from kernwright.cli.training import labelled

        weight, names, event = table.column(self.weight, "--weight"), fitted.target_names_, self.event
        if isinstance(fitted, kw.KernelSurvival):
            names, event = names[:1], table.find(event or names[1], "the event (--event names another)")
        elif event is not None:
            raise InputError("--event is for a survival model.")
        targets = table.columns(self.target or names, "the true values (--target names another)")
        if len(targets) != len(names):
            raise InputError(f"The model predicts {len(names)} target(s), but --target names {len(targets)}.")
        X, y = labelled(table, fitted.model_.inputs, targets, fitted.model_.classes, event, weight)
        return X, y, None if weight is None else table.weights(X[weight])
