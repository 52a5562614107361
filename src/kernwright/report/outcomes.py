"""The held-out rows, their predictions, and the measure of error that a reader is given for each task."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.fit.threshold import held_out_decisions, held_out_thresholds
from kernwright.model import Model
from kernwright.model.outputs import decided
from kernwright.report import formats

Chosen = np.ndarray | slice
ALL = slice(None)


@dataclass(frozen=True)
class Outcomes:
    """Predictions for q rows, each made without the row's own label. They are those of the ledger."""

    model: Model
    rows: Tensor  # (q,) positions in the training rows
    data: Data
    raw: Tensor  # (q, t)
    baseline: Tensor  # (q, t) the raw prediction that ignores the columns, from each fold's support rows

    @classmethod
    def of(cls, model: Model) -> "Outcomes | None":
        """The model's held-out record, or None if it keeps none."""
        if not model.has_held_out:
            return None
        data, held_out = model.kept.data, model.kept.held_out
        baselines = [
            model.loss.baseline(data.take(f.support)).expand(len(f.query), -1) for f in held_out.folds
        ]
        return cls(model, held_out.rows, model.kept.query, held_out.raw, torch.cat(baselines))

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def overall(self) -> float:
        """The model's error on all the rows."""
        return self.error()

    @cached_property
    def baseline_overall(self) -> float:
        """The baseline's error on all the rows."""
        return self.error(raw=self.baseline)

    @cached_property
    def task(self) -> str:
        return self.model.loss.task

    @cached_property
    def class_names(self) -> list[str]:
        return [] if self.model.classes is None else formats.cells(self.model.classes, formats.LONGEST_CLASS)

    @cached_property
    def weight(self) -> np.ndarray:
        return self.data.weights().numpy()

    @cached_property
    def predicted(self) -> np.ndarray:
        """Targets per unit of any exposure, probabilities, or relative hazards: (q, t)."""
        return self.model.loss.link(self.raw).numpy()

    @cached_property
    def actual(self) -> np.ndarray:
        """In the target's units (per unit of any exposure), one-hot, or as time and event."""
        return self.data.y.numpy()

    @cached_property
    def decisions(self) -> np.ndarray:
        """The position of each row's predicted class, (q,)."""
        return held_out_decisions(self.model).numpy()

    @cached_property
    def spread(self) -> float:
        """The resolution that rounding must keep: the median absolute error, or a tenth of the times' SD."""
        if self.task == "survival":
            return float(self.actual[:, 0].std()) / 10
        misses = self.predicted * self.data.exposures().numpy() - self.data.amounts().numpy()
        return float(np.median(np.abs(misses[:, 0])))

    @property
    def several(self) -> bool:
        """Whether there are several targets, whose units cannot be pooled."""
        return self.task == "regression" and len(self.model.target_names) > 1

    @property
    def measure(self) -> str:
        """What `error` is called."""
        if self.several:
            return "typical miss, against the average's"
        plain = {"regression": "typical miss (RMSE)", "classification": "share wrong"}
        return plain.get(self.task, self.model.loss.measure)

    @property
    def in_shares(self) -> bool:
        """Whether `error` is a share: of rows, of pairs, or of the baseline's error."""
        return self.several or self.task in ("classification", "survival")

    def error(self, chosen: Chosen = ALL, raw: Tensor | None = None) -> float:
        """The error on the chosen rows, of the model or of other `raw` predictions (q, t)."""
        raw = self.raw if raw is None else raw
        if self.task == "classification":
            # The baseline gives the commonest class, whatever the model's threshold.
            cuts = held_out_thresholds(self.model)
            answers = raw.argmax(1) if raw is self.baseline else decided(self.model, raw, cuts)
            return self.mean((answers != self.data.y.argmax(1)).numpy()[chosen], chosen)
        raw, y = raw[chosen], self.data.y[chosen]
        if self.several:
            return self.mean(((raw - y).square() / self._baseline_squares).mean(1).numpy(), chosen) ** 0.5
        return self.model.loss.error(raw, y, torch.from_numpy(self.weight[chosen]))

    @cached_property
    def _baseline_squares(self) -> Tensor:
        """Each target's mean squared error under the baseline, or 1 for a constant, (t,)."""
        squares = self.data.weights() @ (self.baseline - self.data.y).square() / self.data.weights().sum()
        return torch.where(squares > 0, squares, 1.0)

    def text(self, error: float) -> str:
        """An error as it is shown."""
        return formats.percent(error, 1) if self.in_shares else formats.number(error)

    def mean(self, values: np.ndarray, chosen: Chosen = ALL) -> float:
        """The weighted mean of the chosen rows' `values`."""
        return float(np.average(values, weights=self.weight[chosen]))

    def sample(self, size: int) -> np.ndarray:
        """Up to `size` of the rows, the same on every call."""
        return np.sort(np.random.default_rng(0).permutation(len(self))[:size])


def target_of(model: Model) -> str:
    """What is predicted, in the user's words."""
    return (" until " if model.loss.censored else ", ").join(model.target_names)


def equal_parts(values: np.ndarray, most: int, least_rows: int) -> list[np.ndarray]:
    """Positions sorted by `values`, cut into quantile bins that never split ties."""
    order = values.argsort(kind="stable")
    parts = max(1, min(most, len(values) // least_rows))
    cuts = values[order].searchsorted(values[order][len(values) * np.arange(1, parts) // parts])
    return [part for part in np.split(order, np.unique(cuts)) if len(part)]
