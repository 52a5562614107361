"""The map from a machine's output to a raw prediction, and its fit on query rows after Platt scaling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.runtime.records import record

if TYPE_CHECKING:
    from kernwright.losses.base import Loss

_SOFTNESS = 0.015  # Least squares tells chances apart down to about this, so the logarithm should too.
_MARGIN = 0.15  # Of the targets' range.
_PENALTY_SCORES, _PENALTY_LOGITS, _PENALTY_SHIFT = 0.02, 20.0, 1.0
_FEW = 70  # With this many rows outside the majority class, the prior on the shift is twice as strong.
_BOUNDS = ((0, 30), (0, 30), (-5, 5))  # Of the slope, the bend and the shift.


@record("calibration")
@dataclass(frozen=True, eq=False)
class Calibration:
    """raw = offset + slope × s + bend × asinh(s / softness), for a machine's output s.

    asinh is a logarithm that goes on through 0, where least squares can put a probability. By default, the
    map is the identity.
    """

    slope: float = 1.0
    bend: float = 0.0
    offset: Tensor | None = None  # (t,)
    limits: Tensor | None = None  # (2, t) the bounds that `raw` is clipped to
    softness: float = 0.004**0.5  # A model file that does not state it was fitted with this.

    def __call__(self, scores: Tensor) -> Tensor:
        raw = self.slope * scores
        raw = raw + self.bend * (scores / self.softness).asinh() if self.bend else raw
        raw = raw if self.offset is None else raw + self.offset
        return raw if self.limits is None else raw.clamp(*self.limits)

    @property
    def straight(self) -> bool:
        """Whether the map is affine."""
        return not self.bend and self.limits is None

    def held_near(self, y: Tensor) -> "Calibration":
        """Clip to a little past the range of `y`. The bounds are rounded outward, so they reveal no row."""
        low, high = y.aminmax(dim=0)
        margin = (_MARGIN * (high - low)).clamp(min=1e-100)
        step = (margin / 2).log2().floor().exp2()
        ends = torch.stack([((low - margin) / step).floor(), ((high + margin) / step).ceil()])
        return replace(self, limits=ends * step)


def fit_calibration(loss: "Loss", scores: Tensor, linked: bool, query: Data, baseline: Tensor) -> Calibration:
    """Fit a `Calibration` by penalized likelihood. Scores are centred, so zero slopes give the base rates.

    Least squares biases a rare class's scores, so a shift along the centred log base rates is also fitted.
    """
    if linked:
        terms, centre, prior, penalty = scores[None], baseline[None], [1.0], [_PENALTY_LOGITS]
    else:
        rates = loss.link(baseline[None])[0]
        rare = int((~loss.uneventful(query)).sum()) if len(query) else 0
        terms = torch.stack([scores, (scores / _SOFTNESS).asinh(), torch.zeros_like(scores)])
        centre = torch.stack([rates, (rates / _SOFTNESS).asinh(), baseline.mean() - baseline])
        prior = [1.0, 0.5, 0.0]
        penalty = [_PENALTY_SCORES, _PENALTY_SCORES, _PENALTY_SHIFT * (1 + _FEW / (rare + 1))]
    start, strength = scores.new_tensor(prior), scores.new_tensor(penalty)
    total = total_loss(terms - centre[:, None], baseline, query, loss)

    def objective(c: Tensor) -> tuple[float, Tensor]:
        value, gradient = total(c)
        return value + float(strength @ (c - start).square()), gradient + 2 * strength * (c - start)

    c = least(objective, start, _BOUNDS[: len(start)]) if len(query) else start
    return Calibration(float(c[0]), 0.0 if linked else float(c[1]), baseline - c @ centre, softness=_SOFTNESS)


def total_loss(
    terms: Tensor, offset: Tensor | float, query: Data, loss: "Loss"
) -> Callable[[Tensor], tuple[float, Tensor]]:
    """The function from c to the summed loss of offset + Σ_k c_k terms_k, and its gradient."""
    weight, flat = query.weights() / query.weights().mean(), terms.flatten(1)

    def evaluate(c: Tensor) -> tuple[float, Tensor]:
        raw = (c @ flat).view_as(terms[0]) + offset
        gradient = loss.gradient(raw, query.y) * weight[:, None]
        return float(weight @ loss.pointwise(raw, query.y)), flat @ gradient.ravel()

    return evaluate


def least(
    objective: Callable[[Tensor], tuple[float, Tensor]],
    start: Tensor,
    bounds: Sequence[tuple[float, float]],
    **options: float,
) -> Tensor:
    """The minimizer of an `objective` that returns its value and gradient, by L-BFGS-B with `options`."""

    def on_arrays(values: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(torch.from_numpy(values))
        return value, gradient.numpy()

    options = {"ftol": 1e-7, "gtol": 1e-7} | options
    found = minimize(on_arrays, start.numpy(), jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return torch.from_numpy(found.x)
