"""Fitting and predicting on a Ray cluster: see an estimator's `fit_dataset` and `predict_dataset`."""

from kernwright.cluster.session import connect

__all__ = ["connect"]
