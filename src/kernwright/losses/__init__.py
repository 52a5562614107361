"""A file per loss, which owns its link, tree objective, calibration, measures and wording.

A raw prediction is a GLM's linear predictor, such as a logit or a log rate. `link` maps it to the targets'
scale.
"""

from kernwright.losses.base import Loss, LossOptions
from kernwright.losses.calibration import Calibration
from kernwright.losses.choice import loss_for, with_loss
from kernwright.losses.cox import Cox
from kernwright.losses.huber import Huber
from kernwright.losses.log_loss import LogLoss
from kernwright.losses.quantile import Quantile
from kernwright.losses.squared_error import SquaredError
from kernwright.losses.tweedie import Tweedie

__all__ = [
    "Calibration",
    "Cox",
    "Huber",
    "LogLoss",
    "Loss",
    "LossOptions",
    "Quantile",
    "SquaredError",
    "Tweedie",
    "loss_for",
    "with_loss",
]
