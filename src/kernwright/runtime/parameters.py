"""scikit-learn's parameter protocol for kernels and solvers, so that a search over `kernel__eps` works."""

import inspect
from numbers import Integral, Real
from typing import Any

from sklearn.base import BaseEstimator

from kernwright.errors import InputError


class Parameters:
    """A class whose constructor only stores its arguments, each under its own name.

    It borrows `BaseEstimator`'s methods and does not inherit them, since that class's pickling and
    copying would displace those of `torch.nn.Module`.
    """

    _get_param_names: Any = vars(BaseEstimator)["_get_param_names"]
    get_params: Any = BaseEstimator.get_params
    set_params: Any = BaseEstimator.set_params

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self).__init__).parameters
        params = self.get_params(deep=False).items()
        given = (f"{name}={value!r}" for name, value in params if repr(value) != repr(defaults[name].default))
        return f"{type(self).__name__}({', '.join(given)})"


def count_of(name: str, value: Any, low: int = 1, high: float = float("inf")) -> int:
    """The argument `name`, which must be a whole number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        span = f"from {low}" if high == float("inf") else f"from {low} to {high}"
        raise InputError(f"{name} must be a whole number {span}, not {value!r}.")
    return int(value)


def require_count(owner: Parameters, name: str, low: int = 1, high: float = float("inf")) -> None:
    """Refuse the parameter `name` unless it is a whole number from `low` to `high`."""
    count_of(f"{type(owner).__name__}'s {name}", getattr(owner, name), low, high)


def require_positive(owner: Parameters, name: str, high: float = float("inf")) -> None:
    """Refuse the parameter `name` unless it is a finite number above 0 and at most `high`."""
    value = getattr(owner, name)
    if not isinstance(value, Real) or not 0 < float(value) <= high or value == float("inf"):
        span = "" if high == float("inf") else f" and at most {high}"
        raise InputError(f"{type(owner).__name__}'s {name} must be a number above 0{span}, not {value!r}.")
