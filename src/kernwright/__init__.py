"""Learned-kernel machines for tables.

Names load on first use, so that the command line's help never imports PyTorch.
"""

from importlib import import_module
from typing import Any

__version__ = "0.4.0"

_SUBMODULES = ("cluster", "kernels", "nn", "selection", "solvers")
_HOMES = {
    "InputError": "errors",
    "KernelClassifier": "estimators",
    "KernelForecaster": "estimators",
    "KernelRegressor": "estimators",
    "KernwrightWarning": "errors",
    "KernelSurvival": "estimators",
    "audit": "selection.audit",
    "compare": "selection.compare",
    "load": "estimators",
    "playground": "report.study",
    "read_table": "data.files",
}

__all__ = [*_HOMES, *_SUBMODULES]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
