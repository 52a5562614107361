"""Calibration after Platt scaling: a few coefficients on machines' outputs, fitted on query rows."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.losses.base import Loss
from kernwright.losses.calibration import Calibration, soft_log

_PENALTY_SCORES, _PENALTY_LOGITS, _PENALTY_SHIFT = 0.02, 20.0, 3.0
_FEW = 70  # With this many rows outside the majority class, the prior on the shift is twice as strong.
_BOUNDS = ((0, 30), (0, 30), (-5, 5))  # Of the slope, the bend and the shift.


def total_loss(
    terms: Tensor, offset: Tensor | float, query: Data, loss: Loss
) -> Callable[[Tensor], tuple[float, Tensor]]:
    """The function from c to the summed loss of offset + Σ_k c_k terms_k, and its gradient."""
    weight, flat = query.weights() / query.weights().mean(), terms.flatten(1)

    def evaluate(c: Tensor) -> tuple[float, Tensor]:
        raw = (c @ flat).view_as(terms[0]) + offset
        gradient = loss.gradient(raw, query.y) * weight[:, None]
        return float(weight @ loss.pointwise(raw, query.y)), flat @ gradient.ravel()

    return evaluate


def least(
    objective: Callable[[Tensor], tuple[float, Tensor]], start: Tensor, bounds: Sequence[tuple[float, float]]
) -> Tensor:
    """The minimizer, by L-BFGS-B, of an `objective` that returns its value and its gradient."""

    def on_arrays(values: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(torch.from_numpy(values))
        return value, gradient.numpy()

    found = minimize(on_arrays, start.numpy(), jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-7)
    return torch.from_numpy(found.x)


def fit_calibration(loss: Loss, scores: Tensor, linked: bool, query: Data, baseline: Tensor) -> Calibration:
    """Fit a `Calibration` by penalized likelihood. Scores are centred, so zero slopes give the base rates.

    Least squares biases a rare class's scores, so a shift along the centred log base rates is also fitted.
    """
    if linked:
        terms, centre, prior, penalty = scores[None], baseline[None], [1.0], [_PENALTY_LOGITS]
    else:
        rates, rare = loss.link(baseline[None])[0], int((~loss.uneventful(query)).sum()) if len(query) else 0
        terms = torch.stack([scores, soft_log(scores), torch.zeros_like(scores)])
        centre = torch.stack([rates, soft_log(rates), baseline.mean() - baseline])
        prior = [1.0, 0.7, 0.0]
        penalty = [_PENALTY_SCORES, _PENALTY_SCORES, _PENALTY_SHIFT * (1 + _FEW / (rare + 1))]
    start, strength = scores.new_tensor(prior), scores.new_tensor(penalty)
    total = total_loss(terms - centre[:, None], baseline, query, loss)

    def objective(c: Tensor) -> tuple[float, Tensor]:
        value, gradient = total(c)
        return value + float(strength @ (c - start).square()), gradient + 2 * strength * (c - start)

    c = least(objective, start, _BOUNDS[: len(start)]) if len(query) else start
    return Calibration(float(c[0]), 0.0 if linked else float(c[1]), baseline - c @ centre)
