"""Conformal calibration: a model's distributions and sets, from rows whose labels it had not seen."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernwright.data.columns.frames import as_pandas
from kernwright.data.names import quote
from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.linalg.tiles import spans
from kernwright.model import Model
from kernwright.model.variants import by_kind
from kernwright.runtime.cache import remembered
from kernwright.runtime.records import record
from kernwright.uncertainty.distribution import Bounds, Distribution, ResidualCalibrator
from kernwright.uncertainty.posterior import JOINT_ROWS, posterior_of
from kernwright.uncertainty.scale import held_once, held_out_signals, last_time, signals_of

#: The summaries that hold a calibrator which the rows cannot give, and the scores of rows that were removed.
CALIBRATOR, REMOVED = "calibrator", "removed"
_PARTS = 5
_ROWS_AT_ONCE = 4_096
_MARGIN_ROWS = 800  # A set's level is raised by its standard error, but by no more than that of so many rows.

#: From a target's distribution and predictions, its rows' positions and its own, to values for those rows.
Question = Callable[[Distribution, Tensor, Tensor, int], Tensor]


def encoded_with_exposure(model: Model, X: Any) -> tuple[Tensor, Tensor]:
    """A user's table as `ask` takes it."""
    x, exposure = model.encode(X := as_pandas(X)), model.schema.exposure(X)
    return x, x.new_ones(len(x), 1) if exposure is None else torch.tensor(exposure)[:, None]


def ask(model: Model, x: Tensor, exposure: Tensor, question: Question) -> Tensor:
    """The answers (n, t, ...) for encoded rows whose `exposure` is (n, 1), each by the model of its kind."""

    def answers(each: Model, own: Tensor, places: Tensor) -> Tensor:
        calibrator, parts = calibrator_of(each), []
        for rows in list(spans(len(own), _ROWS_AT_ONCE)) or [slice(0)]:
            signals = signals_of(each, own[rows], exposure[places[rows]], calibrator.end)
            targets = enumerate(signals.predicted.T)
            found = [question(calibrator(signals, k), predicted, places[rows], k) for k, predicted in targets]
            parts.append(torch.stack(found, 1))
        return torch.cat(parts)

    return by_kind(model, x, answers)


def draws(model: Model, x: Tensor, exposure: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Joint draws (n, t, count): each row's own distribution, tied by the posterior as a Gaussian copula."""

    def normal(each: Model, own: Tensor, _: Tensor) -> Tensor:
        if len(own) and (posterior := posterior_of(each, JOINT_ROWS)):
            return posterior.draws(own, len(model.baseline) * count, generator)
        return torch.randn(len(own), len(model.baseline) * count, generator=generator, dtype=x.dtype)

    levels = torch.special.ndtr(by_kind(model, x, normal)).unflatten(1, (-1, count))
    return ask(model, x, exposure, lambda found, _, rows, k: found.quantiles(levels[rows, k]))


def sets(model: Model, x: Tensor, coverage: float, per_class: bool | None) -> Tensor:
    """Which classes (n, t) are likely enough that the true one is among them with chance `coverage`."""
    return calibrator_of(model)(model.raw(x), model.classes, coverage, per_class)


def is_calibrated(model: Model) -> bool:
    """Whether the model has a calibrator, or the held-out rows to make one."""
    return not model.loss.censored and (CALIBRATOR in model.summaries or model.has_held_out)


@remembered
def calibrator_of(model: Model) -> Any:
    """The `SetCalibrator` of a classifier, or the `ResidualCalibrator` of a regressor."""
    return model.summaries.get(CALIBRATOR) or from_held_out(model)


def from_held_out(model: Model, shipped: Model | None = None, shown: Data | None = None) -> Any:
    """The calibrator that the held-out rows give.

    That of a `shipped` copy without rows takes its last time from the anonymous rows `shown`.
    """
    if not model.has_held_out:
        raise InputError(
            "The model has no held-out rows left to calibrate on. "
            "Call recalibrate(X, y) with labelled rows that it never saw."
        )
    training, removed = model.kept, model.summaries.get(REMOVED, ())
    if model.classes is None:
        _, signals, rows = held_out_signals(model, shipped)
        end = last_time(model, training.solved if shown is None else shown)
        return ResidualCalibrator.fit(signals, rows, Bounds.fit(training.data), end, removed)
    once, held = held_once(training), training.held_out
    return SetCalibrator.fit(held.raw[once], training.data.y[held.rows[once]], removed)


def from_new_rows(model: Model, rows: Data) -> Any:
    """The calibrator that rows give which the model never saw."""
    if model.classes is not None:
        return SetCalibrator.fit(model.raw(rows.x), rows.y)
    end, bounds = last_time(model, rows), Bounds.fit(rows)
    if is_calibrated(model):  # A bound stands unless a new row breaks it.
        end, old = calibrator_of(model).end, calibrator_of(model).bounds
        low = old.low.where(old.low <= rows.amounts().amin(0), bounds.low)
        high = old.high.where(old.high >= rows.amounts().amax(0), bounds.high)
        bounds = Bounds(low, high, old.whole & bounds.whole)
    return ResidualCalibrator.fit(signals_of(model, rows.x, rows.exposures(), end), rows, bounds, end)


def scores_of(model: Model, rows: Data, raw: Tensor) -> tuple[Tensor, ...]:
    """For each target or class, the scores of `rows` that have left the model, by their held-out `raw`."""
    if model.classes is not None:
        return SetCalibrator.fit(raw, rows.y).scores
    calibrator = calibrator_of(model)
    signals = signals_of(model, rows.x, rows.exposures(), calibrator.end)
    return calibrator.residuals(replace(signals, predicted=model.loss.link(raw) * rows.exposures()), rows)


def held_out_distribution(model: Model) -> tuple[Tensor, Distribution]:
    """Positions in the held-out predictions, and their first target's distribution, cross-fitted."""
    at, signals, rows = held_out_signals(model)
    bounds, removed = Bounds.fit(model.kept.data), model.summaries.get(REMOVED, ())
    positions, tables = [], []
    for own, rest in _cross_fitting(rows, 0.5):
        calibrator = ResidualCalibrator.fit(signals.take(rest), rows.take(rest), bounds, 0.0, removed)
        found = calibrator(signals.take(own), 0)
        positions.append(at[own])
        tables.append(found.table)
    return torch.cat(positions), replace(found, table=torch.cat(tables))


def held_out_sets(model: Model, coverages: Sequence[float]) -> tuple[Tensor, Tensor]:
    """Positions in the held-out predictions, (c,), and their sets (levels, c, t), cross-fitted."""
    at, held, positions, found = held_once(model.kept), model.kept.held_out, [], []
    rows, raw = model.kept.data.take(held.rows[at]), held.raw[at]
    assert model.classes is not None
    for own, rest in _cross_fitting(rows, max(coverages)):
        calibrator = SetCalibrator.fit(raw[rest], rows.y[rest])
        positions.append(at[own])
        found.append(torch.stack([calibrator(raw[own], model.classes, level, None) for level in coverages]))
    return torch.cat(positions), torch.cat(found, 1)


@record("class_ruler")
@dataclass(frozen=True, eq=False)
class SetCalibrator:
    """Conformal sets (Sadinle and others, 2019). A row scores minus its true class's log probability."""

    scores: tuple[Tensor, ...]  # Sorted, for the rows of each class.

    @classmethod
    def fit(cls, raw: Tensor, y: Tensor, removed: tuple[Tensor, ...] = ()) -> "SetCalibrator":
        """From held-out logits and one-hot classes, (q, t), and the scores of any `removed` rows."""
        doubts = -raw.log_softmax(1)
        scores = (torch.cat([doubts[own > 0, k], *removed[k : k + 1]]) for k, own in enumerate(y.T))
        return cls(tuple(each.sort().values for each in scores))

    def __call__(self, raw: Tensor, classes: np.ndarray, coverage: float, per_class: bool | None) -> Tensor:
        """Which classes (n, t) to keep for new rows' logits.

        The coverage holds within each class if `per_class`; if that is None, in each with enough rows.
        """
        thresholds = score_within(torch.cat(self.scores).sort().values, coverage).repeat(len(classes))
        for k, (label, scores) in enumerate(zip(classes.tolist(), self.scores, strict=True)):
            if per_class or (per_class is None and supports(len(scores), coverage)):
                thresholds[k] = score_within(scores, coverage, f" of the class {quote(label)}")
            elif per_class is None and len(scores):
                thresholds[k] = thresholds[k].maximum(scores[-1])
        return -raw.log_softmax(1) <= thresholds + 1e-9  # Rounding must not break a tie.


def supports(count: int, coverage: float) -> bool:
    """Whether `count` held-out rows are enough to calibrate `coverage`."""
    return _rank(count, coverage) <= count


def require_coverage(coverage: float) -> None:
    """Refuse a coverage that is no probability."""
    if not isinstance(coverage, Real) or not 0 < float(coverage) < 1:
        raise InputError(f"coverage must be a number between 0 and 1, such as 0.9, not {coverage!r}.")


def score_within(scores: Tensor, coverage: float, whose: str = "") -> Tensor:
    """The score that a new row stays within with chance `coverage`."""
    require_coverage(coverage)
    if not supports(count := len(scores), coverage):
        needed, most = math.ceil(coverage / (1 - coverage) - 1e-6), math.floor(1e4 * count / (count + 1))
        lower = f"Ask for at most {most / 1e4:g}, or call" if count else "Call"
        raise InputError(
            f"A coverage of {coverage} needs at least {needed:,} held-out rows{whose}, but the model has "
            f"{count:,}. {lower} recalibrate with more rows."
        )
    # The bare rank leaves half of all models under the level, by the luck of their held-out rows.
    margin = math.sqrt(coverage * (1 - coverage) / max(count, _MARGIN_ROWS))
    return scores[min(count, max(_rank(count, coverage), round((count + 1) * (coverage + margin)))) - 1]


def _cross_fitting(rows: Data, coverage: float) -> list[tuple[Tensor, Tensor]]:
    """Each part of the rows, with the other parts or the earlier ones, if those suffice for `coverage`."""
    pairs = [(own, rest) for own, rest in rows.cross_fitting(_PARTS) if supports(int(rest.sum()), coverage)]
    if not pairs:
        raise InputError("Too few rows were held out to check the coverage on.")
    return pairs


def _rank(count: int, coverage: float) -> int:
    return max(1, math.ceil((count + 1) * coverage - 1e-9))
