"""The options that name the true values in a table for a fitted model."""

from typing import TYPE_CHECKING, Any

import kernwright as kw
from kernwright.cli.options.groups import Options, option
from kernwright.errors import InputError

if TYPE_CHECKING:
    from kernwright.cli.inputs import InputTable


class Truth(Options):
    target: list[str] | None = option("COL", "The true values, if named otherwise than in training.")
    event: str | None = option("COL", "Survival: the event, if named otherwise.")
    weight: str | None = option("COL", "Each row's weight.", flag="--weight --sample-weight")

    def rows_of(self, table: "InputTable", fitted: Any) -> tuple[Any, Any, Any]:
        """X, y and the weights of the rows that have a target."""
        from kernwright.cli.options.roles import labelled

        weight, names, event = table.column(self.weight, "--weight"), fitted.target_names_, self.event
        if isinstance(fitted, kw.KernelSurvival):
            names, event = names[:1], table.find(event or names[1], "the event (--event names another)")
        elif event is not None:
            raise InputError("--event is for a survival model.")
        targets = table.columns(self.target or names, "the true values (--target names another)")
        if len(targets) != len(names):
            raise InputError(f"The model predicts {len(names)} target(s), but --target names {len(targets)}.")
        X, y = labelled(
            table, fitted.model_.inputs, targets, getattr(fitted, "classes_", None), event, weight
        )
        return X, y, None if weight is None else table.weights(X[weight])
