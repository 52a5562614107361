"""scikit-learn's parameter protocol for kernels and solvers, so that a search over `kernel__eps` works."""

import inspect
from numbers import Integral, Real
from typing import Any, Self

from kernwright.errors import InputError


class Settings:
    """A class whose constructor only stores its arguments, each under its own name."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments; with `deep`, those of nested kernels too, as `outer__inner`."""
        arguments = list(inspect.signature(type(self).__init__).parameters.values())[1:]
        named = (a.name for a in arguments if a.kind not in (a.VAR_POSITIONAL, a.VAR_KEYWORD))
        params = {name: getattr(self, name) for name in named}
        for name, value in list(params.items()):
            if deep and isinstance(value, Settings):
                params |= {f"{name}__{key}": inner for key, inner in value.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Replace constructor arguments."""
        known = self.get_params(deep=False)
        for key, value in sorted(params.items()):
            name, _, inner = key.partition("__")
            if name not in known:
                raise InputError(f"{type(self).__name__} has no parameter {name!r}; it has {sorted(known)}.")
            if inner:
                getattr(self, name).set_params(**{inner: value})
            else:
                setattr(self, name, value)
        return self

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self).__init__).parameters
        params = self.get_params(deep=False).items()
        given = (f"{name}={value!r}" for name, value in params if repr(value) != repr(defaults[name].default))
        return f"{type(self).__name__}({', '.join(given)})"

    def require_count(self, name: str, low: int = 1, high: float = float("inf")) -> None:
        """Refuse the parameter `name` unless it is a whole number from `low` to `high`."""
        value = getattr(self, name)
        if not isinstance(value, Integral) or not low <= int(value) <= high:
            span = f"of at least {low}" if high == float("inf") else f"from {low} to {high}"
            raise InputError(f"{type(self).__name__}'s {name} must be a whole number {span}, not {value!r}.")

    def require_positive(self, name: str, high: float = float("inf")) -> None:
        """Refuse the parameter `name` unless it is a finite number above 0 and at most `high`."""
        value = getattr(self, name)
        if not isinstance(value, Real) or not 0 < float(value) <= high or value == float("inf"):
            span = "" if high == float("inf") else f" and at most {high}"
            raise InputError(f"{type(self).__name__}'s {name} must be a number above 0{span}, not {value!r}.")
