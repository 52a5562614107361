"""What the regressor and the classifier share, and survival cannot."""

from dataclasses import replace
from typing import Any, Self

import pandas as pd

from kernwright.errors import InputError
from kernwright.estimators.arguments import count_of
from kernwright.estimators.base import KernelEstimator
from kernwright.explain import suspects
from kernwright.model.new_rows import mostly_seen, read_new_rows
from kernwright.uncertainty import conformal


class ObservedEstimator(KernelEstimator):
    """An estimator whose targets are observed in full, so that each row has an error of its own."""

    def suspect_labels(self, top: int | None = 20) -> pd.DataFrame:
        """The `top` training rows (None for all) by `surprise`: their loss in solves that left them out.

        The index holds the rows' labels. Then come the `target`, the `expected` one, and the row's values.
        """
        count = None if top is None else count_of("top", top)
        return self._run(lambda: suspects.suspects(self._model, count))

    def recalibrate(self, X: Any, y: Any) -> Self:
        """A new model whose intervals or sets are calibrated on these rows, which it must never have seen."""
        model = self._model
        rows, _ = read_new_rows(model, X, self._targets(y))
        if mostly_seen(model, rows):
            raise InputError(
                "These rows trained the model, so its errors on them are too small to calibrate on."
            )
        seen = None if model.training is None else model.training.data
        ruler = self._run(lambda: conformal.ruler_on(model, rows, seen=seen))
        note = f"Intervals and sets are calibrated on {len(rows):,} rows given to recalibrate."
        summaries = model.summaries | {"ruler": ruler}
        return self._holding(replace(model, summaries=summaries, notes=(*model.notes, note)))
