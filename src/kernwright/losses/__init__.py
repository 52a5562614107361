"""A file per loss, which owns its link, tree objective, calibration, measures and wording.

A raw prediction is a GLM's linear predictor, such as a logit or a log rate. `link` maps it to the targets'
scale.
"""

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.losses.base import LOSSES, Loss, LossOptions
from kernwright.losses.calibration import Calibration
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


def loss_for(data: Data) -> Loss:
    """The loss of the rows' task, on the scale of these rows."""
    if data.labels is not None:
        return LogLoss()
    return data.task.loss.scaled_to(data) if data.task.loss else SquaredError(data.spread())


def with_loss(data: Data, options: LossOptions) -> Data:
    """The rows, with the loss that a regressor's `options` ask for in their task."""
    if isinstance(loss := options.loss, str) and loss in LOSSES:
        loss = LOSSES[loss].create(data, options)
    if not isinstance(loss, Loss):
        raise InputError(f"loss must be one of {', '.join(sorted(LOSSES))}; not {loss!r}.")
    if options.exposure is not None and not loss.logarithmic:
        raise InputError("exposure needs a loss with the log link: 'poisson', 'gamma' or 'tweedie'.")
    if data.y.shape[1] > 1 and not loss.least_squares:
        raise InputError(f"loss={options.loss!r} takes one target, not {data.y.shape[1]}.")
    return data.with_task(loss=None if loss.least_squares else loss)
