"""Time to an event."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.estimators.tabular import TabularEstimator
from kernwright.model.fitted import Model
from kernwright.model.outputs import predictions
from kernwright.model.variants import by_kind


@dataclass(kw_only=True, eq=False, repr=False)
class KernelSurvival(TabularEstimator):
    """Predicts who meets an event sooner, by Cox's partial likelihood with Efron's ties.

    `y` is scikit-survival's structured array, or a frame of two columns: the time, and the event (true or
    1 if it was seen, false or 0 if the row was censored). See `KernelEstimator` for the settings.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 2))
    >>> y = pd.DataFrame({"days": rng.exponential(np.exp(-2 * X[:, 0])), "died": rng.random(200) < 0.8})
    >>> bool(KernelSurvival(kernel="additive").fit(X, y).ledger_.loc["fused", "query"] > 0.75)
    True
    """

    _task: ClassVar[str] = "survival"
    _saved_as: ClassVar[str] = "survival"

    def _means_to_match(self, raw: Tensor, rows: Data) -> tuple[Tensor, Tensor, list[str]]:
        return raw.exp() * _hazard_at(self._model, rows.y[:, 0])[:, None], rows.y[:, 1:], ["events"]

    def predict(self, X: Any) -> np.ndarray:
        """Each row's risk score, (n,): its log hazard. A higher score means an earlier event."""
        return predictions(self._model, self._raw(X))

    def predict_survival_function(self, X: Any, times: Any = None) -> pd.DataFrame:
        """Each row's chance of lasting past each of the `times`, by default those of the training events.

        The frame has a row for each row of `X` and a column for each time. Past the longest time in the
        training rows the chance is unknown, and so NaN.
        """
        table, follow_up = self._model.hazard, self._model.follow_up
        assert table is not None and follow_up is not None
        try:
            grid = table[:, 0] if times is None else torch.from_numpy(np.array(times, float).ravel())
        except (TypeError, ValueError) as fault:
            raise InputError(f"times must be numbers, in the units of {self.target_names_[0]!r}.") from fault
        if grid.isnan().any():
            raise InputError("times must be numbers, but one is missing.")
        hazards = by_kind(
            self._model, self._model.encode(X), lambda it, x, _: it.raw(x).exp() * _hazard_at(it, grid)
        )
        curves = (-hazards).exp().masked_fill(grid > follow_up * (1 + 1e-9), torch.nan)
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(curves.numpy(), index=index, columns=grid.numpy())

    def score(self, X: Any, y: Any) -> float:
        """Harrell's concordance on these rows."""
        return self.evaluate(X, y)["concordance"]


def _hazard_at(model: Model, times: Tensor) -> Tensor:
    """The baseline cumulative hazard at these times."""
    table = model.hazard
    assert table is not None
    passed = torch.searchsorted(table[:, 0].contiguous(), times.contiguous(), right=True)
    return torch.cat([table.new_zeros(1), table[:, 1]])[passed]
