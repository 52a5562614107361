"""The options that move a saved classifier's decision, with no refit."""

from pathlib import Path
from typing import Any

import kernwright as kw
from kernwright.cli.options.groups import Options, in_panel
from kernwright.cli.options.settings import threshold_of
from kernwright.errors import InputError

_deciding = in_panel("Deciding between two classes")


class Decision(Options):
    threshold: str | None = _deciding("P", "Predict the second class from this probability; or f1, balanced.")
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
        return fitted.with_threshold(threshold_of(self.threshold), costs=self.prices())


def class_named(fitted: Any, name: str | None) -> Any:
    """The class whose text is `name`. Anything else goes on as it is, to be refused there."""
    labels = fitted.classes_.tolist() if hasattr(fitted, "classes_") else []
    return next((label for label in labels if str(label) == name), name)
