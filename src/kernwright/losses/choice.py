"""From a user's `loss=` to the name that rows carry, and from that name to the loss."""

from collections.abc import Mapping
from typing import Any

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.losses.base import FAMILIES, Loss
from kernwright.losses.log_loss import LogLoss


def with_loss(data: Data, settings: Mapping[str, Any]) -> Data:
    """The rows, with the loss that a regressor's `settings` ask for in their task."""
    families = {name: family for family, kind in FAMILIES.items() for name in kind.names}
    if not isinstance(name := settings["loss"], str) or name not in families:
        raise InputError(f"loss must be one of {', '.join(sorted(families))}; not {name!r}.")
    kind = FAMILIES[families[name]]
    if settings["exposure"] is not None and not kind.logarithmic:
        raise InputError("exposure needs a loss with the log link: 'poisson', 'gamma' or 'tweedie'.")
    if data.y.shape[1] > 1 and not kind.least_squares:
        raise InputError(f"loss={name!r} takes one target, not {data.y.shape[1]}.")
    return data.with_task(family=families[name], family_parameter=kind.parameter(data, settings))


def loss_for(data: Data) -> Loss:
    """The loss of the rows' task."""
    if (family := data.task.family) not in FAMILIES:
        raise InputError(
            f"Unknown loss {family!r}. Import the module that defines it, or upgrade kernwright."
        )
    return FAMILIES[family].of(data) if data.labels is None else LogLoss()
