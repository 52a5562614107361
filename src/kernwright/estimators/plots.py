"""The estimators' plots. Each draws on the axes `ax`, or else in a new figure, and returns the axes."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import PredictionErrorDisplay

from kernwright.model import Model
from kernwright.model.outputs import positive_class


def importances(shares: pd.Series, ax: Any) -> Any:
    """A bar for each column, the first on top."""
    ax = shares[::-1].plot.barh(ax=ax or _new_axes(), xlabel="share of importance", ylabel="")
    for label in ax.get_yticklabels():
        label.set_parse_math(False)
    return ax


def predictions(model: Model, predicted: np.ndarray, actual: np.ndarray, title: str, ax: Any) -> Any:
    """The first target against its predictions, or a calibration curve for one-hot classes."""
    from sklearn.calibration import CalibrationDisplay  # Predicting should not wait for it.

    ax = ax or _new_axes()
    if model.classes is None:
        actual, predicted = (values.reshape(len(values), -1)[:, 0] for values in (actual, predicted))
        PredictionErrorDisplay.from_predictions(
            actual, predicted, kind="actual_vs_predicted", random_state=0, scatter_kwargs={"s": 12}, ax=ax
        )
        xlabel, ylabel = f"predicted {model.target_names[0]}", f"actual {model.target_names[0]}"
    else:
        two, rows = len(model.classes) == 2, np.arange(len(actual))
        at = positive_class(model) if two else predicted.argmax(1)
        CalibrationDisplay.from_predictions(
            actual[rows, at], predicted[rows, at], n_bins=10, strategy="quantile", name="This model", ax=ax
        )
        name = model.classes.tolist()[at] if two else "the predicted class"
        xlabel, ylabel = f"predicted chance of {name}", "how often it came true"
    ax.set_title(title)
    ax.set_xlabel(xlabel, parse_math=False)
    ax.set_ylabel(ylabel, parse_math=False)
    return ax


def _new_axes() -> Any:
    import matplotlib.pyplot as plt  # Importing it chooses a backend, so it waits until now.

    return plt.subplots(layout="constrained")[1]
