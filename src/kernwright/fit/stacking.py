"""Calibrating machines and weighting them, on query rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.losses import Calibration, Loss
from kernwright.losses.stretching import least, total_loss

_NEGLIGIBLE = 0.05  # A machine with less weight than this is not worth its time at prediction.
_TIMED_PULL = 0.02  # Of the query rows. Rows of one period err together, and the next period will differ.
_OUTRUN = 4.0  # Times the best machine's loss: twice its RMSE.
_PARTS = 5


@dataclass(frozen=True)
class Fusion:
    """raw = Σ_m weight_m × calibration_m(output_m)."""

    calibrations: tuple[Calibration, ...]
    weights: Tensor  # (machines,) on the simplex

    def members(self, outputs: Tensor) -> Tensor:
        """Each machine's own raw prediction, (machines, n, t), from outputs of that shape."""
        return torch.stack(
            [calibrate(scores) for calibrate, scores in zip(self.calibrations, outputs, strict=True)]
        )

    def mix(self, members: Tensor) -> Tensor:
        """The fused raw prediction, (n, t)."""
        return torch.tensordot(self.weights, members, 1)


def fit_fusion(
    outputs: Tensor, linked: Sequence[bool], trust: Tensor, query: Data, loss: Loss, baseline: Tensor
) -> Fusion:
    """Choose calibrations and weights for machines' `outputs` (machines, n, t) on the `query` rows.

    `linked` says which outputs are on the link's scale already. `trust` is a Dirichlet prior on the weights:
    the rows of evidence that each machine starts with. With no rows, the priors decide.
    """
    calibrations = tuple(
        loss.calibrate(scores, is_linked, query, baseline)
        for scores, is_linked in zip(outputs, linked, strict=True)
    )
    members = Fusion(calibrations, torch.empty(0)).members(outputs)
    weights, near = members.new_zeros(len(members)), _contenders(members, query, loss)
    weights[near] = _weigh(members[near], query, loss, trust[near])
    return Fusion(calibrations, weights)


def cross_fit(
    outputs: Tensor, linked: Sequence[bool], trust: Tensor, query: Data, loss: Loss, baseline: Tensor
) -> tuple[Tensor, Tensor]:
    """Raw predictions of each machine (machines, n, t) and of the fusion (n, t) that the rows may score.

    Each part of the query rows gets the fusion chosen on the other parts, or on the earlier ones. The
    first period has none, and the prior would charge it for machines that never ship: it takes the later.
    """
    part = query.parts(_PARTS)
    members, fused = torch.empty_like(outputs), torch.empty_like(outputs[0])
    for k in part.unique():
        own, others = part == k, query.apart_from(part == k)
        others = others if others.any() else ~own
        fusion = fit_fusion(outputs[:, others], linked, trust, query.take(others), loss, baseline)
        members[:, own] = fusion.members(outputs[:, own])
        fused[own] = fusion.mix(members[:, own])
    return members, fused


def _contenders(members: Tensor, query: Data, loss: Loss) -> Tensor:
    """Which machines may have weight: all, unless the rows have times.

    Then one far behind the best could earn weight only by cancelling its drift in that one period.
    """
    if query.times is None or not len(query):
        return torch.ones(len(members), dtype=torch.bool)
    losses = torch.stack([query.weights() @ loss.pointwise(raw, query.y) for raw in members])
    return ~(losses > _OUTRUN * losses.min().clamp(min=0))


def _weigh(members: Tensor, query: Data, loss: Loss, trust: Tensor) -> Tensor:
    """Convex weights with the least loss, pulled toward the shares of `trust`."""
    if query.times is not None:
        trust = torch.where(trust > 0, trust.clamp(min=_TIMED_PULL * len(query)), 0)
    logits, total = (trust + 0.02).log(), total_loss(members, 0.0, query, loss)

    def objective(logits: Tensor) -> tuple[float, Tensor]:
        weights = logits.softmax(0)
        value, gradient = total(weights)
        if loss.dispersed:  # The Gaussian log likelihood at its best variance, whatever the units.
            value += 1e-24
            value, gradient = len(query) / 2 * np.log(value), gradient * (len(query) / 2 / value)
        pulled = weights * (gradient - weights @ gradient + trust.sum()) - trust
        return value - float(trust @ logits.log_softmax(0)), pulled

    if len(members) > 1 and len(query):
        logits = least(objective, logits, [(-20, 20)] * len(members))
    weights = logits.softmax(0)
    weights[weights < min(_NEGLIGIBLE, float(weights.max()) / 10)] = 0
    return weights / weights.sum()
