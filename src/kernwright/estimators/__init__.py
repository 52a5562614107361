"""The scikit-learn face."""

from kernwright.estimators.base import load
from kernwright.estimators.classifier import KernelClassifier
from kernwright.estimators.regressor import KernelRegressor

__all__ = ["KernelClassifier", "KernelRegressor", "load"]
