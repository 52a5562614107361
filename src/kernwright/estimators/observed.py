"""What needs targets that are observed in full, as those of survival are not."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from kernwright.data.rows.table import require_rows
from kernwright.errors import InputError
from kernwright.estimators.base import KernelEstimator
from kernwright.estimators.calls import count_of, new_axes
from kernwright.estimators.tabular import TabularEstimator
from kernwright.explain import suspects
from kernwright.model import Model
from kernwright.model.new_rows import mostly_seen, read_new_rows
from kernwright.model.variants import each_variant, routes
from kernwright.uncertainty import conformal

_FEWEST_ROWS = 20  # Of one kind, to replace that kind's calibration.


class ObservedEstimator(KernelEstimator):
    """An estimator whose targets are observed in full, so that each row has an error of its own."""

    def _plot(self, predicted: np.ndarray, actual: np.ndarray, ax: Any) -> None:
        raise NotImplementedError

    def plot_predictions(self, X: Any = None, y: Any = None, *, ax: Any = None) -> Any:
        """Draw predicted against actual, for the held-out rows or for `X` and `y`. Returns the axes.

        A regressor draws its first target, for at most 1,000 rows. A classifier draws its calibration curve.
        """
        if X is not None and y is not None:
            targets, answers = self._targets(y), np.column_stack(list(self._answers(X, None).values()))
            require_rows("y", targets.values, len(answers))
            predicted, actual = answers[targets.known], targets.tensors(targets.known)[0].numpy()
        elif X is None and y is None and self._model.has_held_out:
            predicted, actual = self._held_out()
        else:
            raise InputError("Give both X and y. Only a model that keeps its held-out rows can do without.")
        self._plot(predicted, actual, ax := ax or new_axes())
        ax.set_title(f"{len(actual):,} {'held-out ' * (X is None)}rows")
        for label in (ax.xaxis.label, ax.yaxis.label):
            label.set_parse_math(False)
        return ax


class CalibratedEstimator(ObservedEstimator, TabularEstimator):
    """What the regressor and the classifier share: labels to doubt, and conformal calibration."""

    def suspect_labels(self, top: int | None = 20) -> pd.DataFrame:
        """The `top` training rows (None for all) by `surprise`: their loss in solves that left them out.

        The index holds the rows' labels. Then come the `target`, the `expected` one, and the row's values.
        """
        count = None if top is None else count_of("top", top)
        return self._run(lambda: suspects.suspects(self._model, count))

    def recalibrate(self, X: Any, y: Any) -> Self:
        """A new model whose distribution or sets are calibrated on these rows, which it must never have seen.

        In a table with entities or dates, each row calibrates its own kind, if that kind has enough of them.
        """
        model = self._model
        rows, _ = read_new_rows(model, X, self._targets(y))
        if mostly_seen(model, rows):
            raise InputError(
                "These rows trained the model, so its errors on them are too small to calibrate on."
            )
        kinds = {each: replace(rows.take(at), x=x) for each, at, x in routes(model, rows.x)}
        enough = min(_FEWEST_ROWS, max(map(len, kinds.values())))

        def calibrated(each: Model) -> Model:
            if len(own := kinds.get(each, rows.take(slice(0)))) < enough:
                return each
            found = {conformal.CALIBRATOR: conformal.from_new_rows(each, own)}
            return replace(each, summaries=each.summaries | found)

        used = sum(len(own) for own in kinds.values() if len(own) >= enough)
        note = f"Intervals and sets are calibrated on {used:,} rows given to recalibrate."
        if model.structure and model.structure.variants:
            note += f" A kind of row with under {enough} of them keeps its calibration."
        done = self._run(lambda: each_variant(calibrated(model), calibrated))
        return self._holding(replace(done, notes=(*model.notes, note)))
