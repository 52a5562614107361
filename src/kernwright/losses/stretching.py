"""Fitting a few multipliers of machines' outputs, by any loss, on query rows."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from kernwright.losses.base import Loss
from kernwright.losses.calibration import Calibration, soft_log
from kernwright.tables.data import Data

_PULL_SCORES, _PULL_LOGITS = 0.02, 20.0


def total_loss(
    terms: Tensor, offset: Tensor | float, query: Data, loss: Loss
) -> Callable[[Tensor], tuple[float, Tensor]]:
    """The function from c to the summed loss of offset + Σ_k c_k terms_k, and its gradient."""
    weight, flat = query.weights() / query.weights().mean(), terms.flatten(1)

    def evaluate(c: Tensor) -> tuple[float, Tensor]:
        raw = (c @ flat).view_as(terms[0]) + offset
        return float(weight @ loss.pointwise(raw, query.y)), flat @ (
            loss.gradient(raw, query.y) * weight[:, None]
        ).ravel()

    return evaluate


def least(
    objective: Callable[[Tensor], tuple[float, Tensor]], start: Tensor, bounds: tuple[float, float]
) -> Tensor:
    def on_arrays(values: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(torch.from_numpy(values))
        return value, gradient.numpy()

    found = minimize(
        on_arrays, start.numpy(), jac=True, method="L-BFGS-B", bounds=[bounds] * len(start), tol=1e-7
    )
    return torch.from_numpy(found.x)


def stretch(loss: Loss, scores: Tensor, linked: bool, query: Data, baseline: Tensor) -> Calibration:
    """Stretch the scores about those of an average row, so that no stretch at all gives the base rates."""
    rates = loss.link(baseline[None])[0]
    terms = torch.stack([scores] if linked else [scores, soft_log(scores)])
    centre = torch.stack([baseline] if linked else [rates, soft_log(rates)])
    prior = torch.tensor([1.0] if linked else [1.0, 0.7], dtype=torch.float64)
    pull = _PULL_LOGITS if linked else _PULL_SCORES
    total = total_loss(terms - centre[:, None], baseline, query, loss)

    def objective(c: Tensor) -> tuple[float, Tensor]:
        value, gradient = total(c)
        return value + pull * float((c - prior).square().sum()), gradient + 2 * pull * (c - prior)

    c = least(objective, prior, (0, 30)) if len(query) else prior
    return Calibration(float(c[0]), 0.0 if linked else float(c[1]), baseline - c @ centre)
