"""The scikit-learn face, and opening a saved model as the estimator that saved it."""

import os
from typing import Any

from kernwright.errors import InputError
from kernwright.estimators.classifier import KernelClassifier
from kernwright.estimators.forecaster import KernelForecaster
from kernwright.estimators.regressor import KernelRegressor
from kernwright.estimators.survival import KernelSurvival
from kernwright.model.file.format import read_model

__all__ = ["KernelClassifier", "KernelForecaster", "KernelRegressor", "KernelSurvival", "load"]

_KINDS = (KernelClassifier, KernelForecaster, KernelRegressor, KernelSurvival)
_ESTIMATORS = {kind._saved_as: kind for kind in _KINDS}


def load(path: str | os.PathLike[str]) -> Any:
    """Open a model that `save` wrote, as its estimator. No code from the file is run."""
    model, kind, settings = read_model(path)
    if kind not in _ESTIMATORS or settings.keys() - _ESTIMATORS[kind]().get_params().keys():
        raise InputError(
            f"{path} holds an estimator or settings that this release does not know. Upgrade kernwright."
        )
    estimator = _ESTIMATORS[kind](**settings)
    estimator.model_ = model
    return estimator
