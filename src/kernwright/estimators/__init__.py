"""The scikit-learn face."""

from kernwright.estimators.classifier import KernelClassifier
from kernwright.estimators.forecaster import KernelForecaster
from kernwright.estimators.loading import load
from kernwright.estimators.regressor import KernelRegressor
from kernwright.estimators.survival import KernelSurvival

__all__ = ["KernelClassifier", "KernelForecaster", "KernelRegressor", "KernelSurvival", "load"]
