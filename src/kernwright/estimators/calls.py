"""What the estimators' methods share: their simple arguments."""

from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernwright.errors import InputError


def new_axes() -> Any:
    """Matplotlib axes in a new figure."""
    import matplotlib.pyplot as plt  # Importing it chooses a backend, so it waits until now.

    return plt.subplots(layout="constrained")[1]


def count_of(name: str, value: Any, least: int = 1) -> int:
    """A whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number from {least}, not {value!r}.")
    return int(value)


def require_rate(rate: Any) -> None:
    """Refuse a rate of abstention that is no share."""
    if not isinstance(rate, Real) or not 0 <= float(rate) <= 1:
        raise InputError(f"rate must be a number from 0 to 1, such as 0.01, not {rate!r}.")


def numbers_of(name: str, value: Any) -> Tensor:
    """A number or an array of them, without gaps."""
    try:
        numbers = np.array(value, dtype=np.float64)
    except (TypeError, ValueError):
        numbers = np.array(np.nan)
    if np.isnan(numbers).any():
        raise InputError(f"{name} must be a number or an array of numbers, not {value!r}.")
    return torch.from_numpy(numbers)


def pair_of(eval_set: Any) -> tuple[Any, Any] | None:
    """`eval_set` as (X, y). A list of one pair, as boosting libraries take it, will do."""
    if isinstance(eval_set, list) and len(eval_set) == 1:
        eval_set = eval_set[0]
    if eval_set is not None and not (isinstance(eval_set, tuple | list) and len(eval_set) == 2):
        raise InputError("eval_set must be one pair, (X, y).")
    return None if eval_set is None else (eval_set[0], eval_set[1])
