"""The held-out rows, their predictions, and the measure of error that a reader is given for each task."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from kernwright.fit.threshold import held_out_decisions, held_out_thresholds
from kernwright.model import Model
from kernwright.model.outputs import decided
from kernwright.report import formats

Chosen = np.ndarray | slice
ALL = slice(None)

_MEASURES = {"regression": "typical miss (RMSE)", "classification": "share wrong"}


class Outcomes:
    """A model's predictions for q rows, each made without the row's own label. They are the ledger's."""

    def __init__(self, model: Model) -> None:
        loss, record = model.loss, model.kept.held_out
        self.model = model
        self.task = loss.task
        self.class_names = formats.class_names(model.classes)
        self.rows = record.rows  # (q,) positions in the training rows
        self.data = model.kept.query
        self.weight = self.data.weights().numpy()
        self.actual = self.data.y.numpy()  # (q, t) per unit of any exposure; one-hot; or time and event
        self.raw = record.raw
        self.predicted = loss.link(self.raw).numpy()  # (q, t) rates, probabilities or relative hazards
        self.decisions = held_out_decisions(model).numpy()  # (q,) the position of the predicted class
        # The raw prediction that ignores the columns, from each fold's support rows.
        self.baseline = torch.cat(
            [loss.baseline(model.kept.data.take(f.support)).expand(len(f.query), -1) for f in record.folds]
        )
        # Several targets have several units, so their error is a share of the baseline's.
        self.several = self.task == "regression" and len(model.target_names) > 1
        self.in_shares = self.several or self.task in ("classification", "survival")
        measure = _MEASURES.get(self.task, loss.measure)
        self.measure = "typical miss, against the average's" if self.several else measure
        self.overall = self.error()
        self.spread = self._spread()

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def numbered(self) -> bool:
        """Whether the table's index only counts its rows from 0, as a file's or an array's does."""
        kept = self.model.kept
        return "from_file" in self.model.provenance or np.array_equal(kept.labels, kept.positions.numpy())

    def _spread(self) -> float:
        """The resolution that rounding must keep: the median absolute error, or a tenth of the times' SD."""
        if self.task == "survival":
            return float(self.actual[:, 0].std()) / 10
        misses = self.predicted * self.data.exposures().numpy() - self.data.amounts().numpy()
        return float(np.median(np.abs(misses[:, 0])))

    def error(self, chosen: Chosen = ALL, raw: Tensor | None = None) -> float:
        """The error on the chosen rows, of the model or of other `raw` predictions (q, t)."""
        raw, y = self.raw if raw is None else raw, self.data.y
        if self.task == "classification":
            # The baseline gives the commonest class, whatever the model's threshold.
            cuts = held_out_thresholds(self.model)
            answers = raw.argmax(1) if raw is self.baseline else decided(self.model, raw, cuts)
            return self.mean((answers != y.argmax(1)).numpy()[chosen], chosen)
        if self.several:
            trivial = self.squared_errors(self.baseline)
            relative = self.squared_errors(raw, chosen) / np.where(trivial > 0, trivial, 1)
            return float(relative.mean()) ** 0.5
        return self.model.loss.error(raw[chosen], y[chosen], self.data.weights()[chosen])

    def squared_errors(self, raw: Tensor, chosen: Chosen = ALL) -> np.ndarray:
        """Each target's mean squared error, (t,)."""
        return np.average((raw.numpy()[chosen] - self.actual[chosen]) ** 2, 0, self.weight[chosen])

    def text(self, error: float) -> str:
        """An error as it is shown."""
        return formats.percent(error, 1) if self.in_shares else formats.number(error)

    def label(self, row: int) -> str:
        """A training row's name: its number from 1, as the command line has it, or else its index."""
        label = self.model.kept.labels[row]
        return str(label + 1) if self.numbered else formats.cell(label)

    def mean(self, values: np.ndarray, chosen: Chosen = ALL) -> float:
        """The weighted mean of the chosen rows' `values`."""
        return float(np.average(values, weights=self.weight[chosen]))

    def sample(self, size: int) -> np.ndarray:
        """Up to `size` of the rows, the same on every call."""
        return np.sort(np.random.default_rng(0).permutation(len(self))[:size])
