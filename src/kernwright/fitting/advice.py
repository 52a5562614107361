"""What a fit should tell the user about the way the problem was posed."""

from kernwright.fitting.folds import runs_forward
from kernwright.losses import loss_for
from kernwright.model import Fold
from kernwright.tables.data import Data


def notes(data: Data) -> list[str]:
    """A better loss, if the target looks like a count."""
    if not loss_for(data).least_squares or data.labels is not None or data.y.shape[1] > 1:
        return []
    y = data.y[:, 0]
    if (y % 1).any() or not 0 <= y.min() <= 1 or not y.mean() > y.median() or y.max() < 2:
        return []
    return ["The target looks like a count. loss='poisson' suits counts, and never predicts below 0."]


def warnings(data: Data, folds: list[Fold]) -> list[str]:
    """That a dated table was split without regard to its dates."""
    dated = [feature.column for feature in data.features if feature.unit == "days"]
    if not dated or data.times is not None or runs_forward(data, folds):
        return []
    return [
        f"The table has dates in {dated[0]!r}, but the query rows were not taken by date. If the model is "
        f"to predict later rows, its scores and intervals will be too good: use time={dated[0]!r} (--time)."
    ]
