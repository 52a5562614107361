"""Checking the estimators' settings."""

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.fit import kernel_fusion, loop
from kernwright.losses import loss_for
from kernwright.runtime.device import resolve


def check_settings(settings: dict[str, Any]) -> None:
    """Refuse the simple settings' bad values."""
    resolve(settings["device"])
    if not isinstance(settings["scale"], bool | np.bool_) and settings["scale"] != "auto":
        raise InputError(f"scale must be 'auto', True or False, not {settings['scale']!r}.")
    for name in ("refit", "keep_rows"):
        if not isinstance(settings[name], bool | np.bool_):
            raise InputError(f"{name} must be True or False, not {settings[name]!r}.")
    if not isinstance(gap := settings["gap"], Real) or not 0 <= float(gap) < np.inf:
        raise InputError(f"gap must be a number from 0, in the time column's units or in days, not {gap!r}.")
    if (limit := settings["time_limit"]) is not None and not (
        isinstance(limit, Real) and 0 < float(limit) < np.inf
    ):
        raise InputError(f"time_limit must be a number of seconds above 0, or None, not {limit!r}.")
    if gap and settings["time"] is None:
        raise InputError("gap is a stretch of time, so it needs a time column. Name one with time=.")


def procedure_for(fusion: str, criterion: str, data: Data, *, refit: bool) -> Callable[..., loop.Fit]:
    """The function that fits, called as `loop.fit` is."""
    if (fusion, criterion) == ("machines", "query"):
        return loop.fit
    if fusion != "kernels" or criterion not in ("query", "sure"):
        raise InputError(
            "fusion must be 'machines', with criterion='query', or 'kernels', with 'query' or 'sure'; "
            f"not {fusion!r} with {criterion!r}."
        )
    plain = loss_for(data).least_squares
    needs = {"this loss": not plain, "monotone columns": data.task.monotone, "refit=False": not refit}
    for name, needed in needs.items():
        if needed:
            raise InputError(f"fusion='kernels' cannot serve {name}. Use fusion='machines'.")
    return partial(kernel_fusion.fit, criterion=criterion)


def ridge_of(alpha: Any) -> float | None:
    """The ridge that was asked for, or None to learn it."""
    if isinstance(alpha, str) and alpha == "auto":
        return None
    if not isinstance(alpha, Real) or not 0 <= float(alpha) < np.inf:
        raise InputError(f"alpha must be 'auto' or a finite number from 0, not {alpha!r}.")
    return float(alpha)
