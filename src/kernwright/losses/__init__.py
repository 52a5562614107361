"""Each task's loss and link. A raw prediction is what the link turns into the answer."""

from kernwright.losses.base import LogLoss, Loss, SquaredError
from kernwright.losses.cox import Cox
from kernwright.losses.quantile import Quantile
from kernwright.losses.tweedie import Tweedie
from kernwright.tables.data import Data

__all__ = ["Cox", "LogLoss", "Loss", "Quantile", "SquaredError", "Tweedie", "loss_for"]


def loss_for(data: Data) -> Loss:
    """The loss of the task that `data` poses."""
    match data.family:
        case "tweedie":
            return Tweedie(data.family_parameter)
        case "quantile":
            return Quantile(data.family_parameter, float(data.spread()[0]))
        case "cox":
            return Cox()
    return SquaredError(data.spread()) if data.labels is None else LogLoss()
