"""A model's intervals and sets, calibrated on rows whose labels it had not seen."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.model import Model, Training
from kernwright.runtime.cache import remembered
from kernwright.uncertainty.extrapolation import leeway
from kernwright.uncertainty.rulers import Bounds, ClassRuler, ErrorRuler, supports
from kernwright.uncertainty.signals import amounts, exposure_of, held_once, held_out_signals, signals

REMOVED = "removed"  # The summary that holds the scores of held-out rows that an edit removed.
_PARTS = 5


def intervals(model: Model, x: Tensor, exposure: Tensor, coverage: float) -> Tensor:
    """The lower and upper ends, (n, t, 2), for encoded rows whose `exposure` is (n, 1)."""
    ruler = _ruler(model)
    assert isinstance(ruler, ErrorRuler)
    return ruler(*signals(model, x, exposure), coverage, leeway(model, x) * exposure)


def sets(model: Model, x: Tensor, coverage: float, per_class: bool | None) -> Tensor:
    """Which classes (n, t) are likely enough that the true one is among them with chance `coverage`."""
    ruler = _ruler(model)
    assert isinstance(ruler, ClassRuler) and model.classes is not None
    return ruler(model.raw(x), model.classes, coverage, per_class)


def ruler_on(
    model: Model, rows: Data, raw: Tensor | None = None, seen: Data | None = None
) -> ErrorRuler | ClassRuler:
    """The ruler from `rows` that the model never saw, or for which `raw` holds held-out predictions.

    The targets of the rows `seen` in training help to set the bounds.
    """
    if model.classes is not None:
        return ClassRuler.fit(model.raw(rows.x) if raw is None else raw, rows.y)
    found, predicted = signals(model, rows.x, exposure_of(rows))
    if raw is not None:
        predicted = found[:, :, 0] = model.loss.link(raw) * exposure_of(rows)
    known = torch.cat([amounts(part) for part in (rows, seen) if part is not None])
    return ErrorRuler.fit(found, rows, predicted, Bounds.fit(known))


def held_out_ranges(model: Model, coverages: Sequence[float]) -> tuple[Tensor, Tensor]:
    """Positions in the held-out predictions, (c,), and their intervals (levels, c, t, 2) or sets.

    Each part of the rows is calibrated on the other parts, or on the earlier ones.
    """
    training = _held(model)
    at = held_once(training)
    if model.classes is None:
        found, rows, predicted = held_out_signals(model)
        at, bounds = at[: len(rows)], Bounds.fit(amounts(training.data))
    else:
        rows, raw = training.data.take(training.held_out.rows[at]), training.held_out.raw[at]
    part, positions, ranges = rows.parts(_PARTS), [], []
    for k in part.unique():
        own, rest = part == k, rows.apart_from(part == k)
        if not supports(int(rest.sum()), max(coverages)):
            continue
        if model.classes is None:
            errors = ErrorRuler.fit(found[rest], rows.take(rest), predicted[rest], bounds)
            each = [errors(found[own], predicted[own], level) for level in coverages]
        else:
            doubts = ClassRuler.fit(raw[rest], rows.y[rest])
            each = [doubts(raw[own], model.classes, level, None) for level in coverages]
        positions.append(at[own])
        ranges.append(torch.stack(each))
    if not positions:
        raise InputError("Too few rows were held out to check the coverage on.")
    return torch.cat(positions), torch.cat(ranges, 1)


def _held(model: Model) -> Training:
    if not model.has_held_out:
        raise InputError(
            "The model has no held-out rows left to calibrate on. "
            "Call recalibrate(X, y) with labelled rows that it never saw."
        )
    return model.kept


@remembered
def _ruler(model: Model) -> ErrorRuler | ClassRuler:
    if "ruler" in model.summaries:
        return model.summaries["ruler"]
    ruler = _own_ruler(model)
    return ruler.joined(model.summaries[REMOVED]) if REMOVED in model.summaries else ruler


def _own_ruler(model: Model) -> ErrorRuler | ClassRuler:
    training = _held(model)
    if model.classes is None:
        return ErrorRuler.fit(*held_out_signals(model), Bounds.fit(amounts(training.data)))
    once = held_once(training)
    return ClassRuler.fit(training.held_out.raw[once], training.data.y[training.held_out.rows[once]])


def scores_of(model: Model, rows: Data, raw: Tensor) -> tuple[Tensor, ...]:
    """For each target or class, the scores of `rows` that have left the model, by their held-out `raw`."""
    if model.classes is not None:
        return ClassRuler.fit(raw, rows.y).scores
    ruler, (found, _) = cast(ErrorRuler, _own_ruler(model)), signals(model, rows.x, exposure_of(rows))
    predicted = found[:, :, 0] = model.loss.link(raw) * exposure_of(rows)
    return tuple(ruler.scores_of(found, rows, predicted).T.contiguous())
