"""Stacking (Wolpert, 1992): calibrating the members and choosing their convex weights, on query rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.fit import tuning
from kernwright.fit.trials import FoldRows, Trial
from kernwright.losses import Calibration, Loss, loss_for
from kernwright.losses.calibration import least, total_loss
from kernwright.losses.quantile import Quantile
from kernwright.model.ledger import Scorer

_OUTRUN = 4.0  # Times the best machine's loss: twice its RMSE.
_WILD = 4.0  # Times the mean squared error.
_PARTS, _PERIODS = 5, 12
_FORECAST_PRIOR = 0.0025  # Of the query rows: each member's least count, the seasonal naive's included.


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


@dataclass(frozen=True)
class Stack:
    """Members calibrated and weighed. Each tensor holds raw predictions: every member's, then their mix."""

    fusion: Fusion  # Chosen on all the query rows, to ship.
    on_sample: Tensor  # (members + 1, s, t)
    on_query: Tensor  # (members + 1, q, t) cross-fitted, so that no row's label had a part in its own


def scorer_for(folds: Sequence[FoldRows], loss: Loss) -> Scorer:
    """The scorer of these folds' rows."""
    baselines = [loss.baseline(rows.support) for rows in folds]
    # Folds may differ in their derived columns, and a score needs no column.
    bare = [replace(rows, data=replace(rows.data, x=rows.data.x[:, :0])) for rows in folds]
    return Scorer(loss, baselines, [rows.sample for rows in bare], [rows.query for rows in bare])


def stack(trials: Sequence[Sequence[Trial]], scorer: Scorer, baseline: Tensor) -> Stack:
    """Stack members, given each one's trials fold by fold. What ships will start from `baseline`."""
    on_query = torch.stack([torch.cat([trial.on_query for trial in own]) for own in trials])
    on_sample = torch.stack([torch.cat([trial.on_sample for trial in own]) for own in trials])
    prior = torch.tensor([own[0].member.role.prior for own in trials], dtype=torch.float64)
    if ready := scorer.query.task.guesses:  # A forecaster's first baseline is the one to beat.
        prior[[own[0].member.name == ready[0][0] for own in trials]] = prior.max() + 1
    given = on_query, [own[0].linked for own in trials], prior, scorer.query, scorer.loss
    fusion, (members, mixed) = fit_fusion(*given, baseline), cross_fit(*given, scorer.query_baseline)
    inside = fusion.members(on_sample)
    return Stack(fusion, torch.cat([inside, fusion.mix(inside)[None]]), torch.cat([members, mixed[None]]))


def fit_fusion(
    outputs: Tensor, linked: Sequence[bool], prior: Tensor, query: Data, loss: Loss, baseline: Tensor
) -> Fusion:
    """Choose calibrations and weights for machines' `outputs` (machines, n, t) on the `query` rows.

    `linked` says which outputs are on the link's scale already. `prior` holds a Dirichlet prior's counts:
    the rows of evidence that each machine starts with. With no rows, the priors decide.
    """
    calibrations = tuple(
        loss.calibrate(scores, is_linked, query, baseline)
        for scores, is_linked in zip(outputs, linked, strict=True)
    )
    members = Fusion(calibrations, torch.empty(0)).members(outputs)
    if loss.dispersed and loss.least_squares and not query.task.guesses:
        query = replace(query, weight=query.weights() * _huber_weights(members, query, loss))
    weights, near = members.new_zeros(len(members)), _contenders(members, query, loss)
    weights[near] = _weigh(members[near], query, loss, prior[near])
    return Fusion(calibrations, weights)


def cross_fit(
    outputs: Tensor, linked: Sequence[bool], prior: Tensor, query: Data, loss: Loss, baselines: Tensor
) -> tuple[Tensor, Tensor]:
    """Raw predictions of each machine (machines, n, t) and of the fusion (n, t) that the rows may score.

    Each part of the query rows gets the fusion chosen on the other parts. With times, that is the rows
    over a gap earlier alone. The first period has none, and gets the member that the prior favours.
    """
    members, fused = torch.empty_like(outputs), torch.empty_like(outputs[0])
    for own, others in query.cross_fitting(_PARTS if query.times is None else _PERIODS):
        known, judge, baseline = query.take(others), loss, baselines[own].mean(0)
        if query.times is not None:  # Neither the loss's scale nor a later fold's baseline may look ahead.
            judge = loss_for(known) if len(known) else loss
            baseline = baselines[own][query.times[own].argmin()]
        fusion = fit_fusion(outputs[:, others], linked, prior, known, judge, baseline)
        if not others.any():
            fusion = replace(fusion, weights=torch.eye(len(prior), dtype=prior.dtype)[prior.argmax()])
        members[:, own] = fusion.members(outputs[:, own])
        fused[own] = fusion.mix(members[:, own])
    return members, fused


def _huber_weights(members: Tensor, query: Data, loss: Loss) -> Tensor:
    """Huber's weights (n,), which fall for rows that the machines miss by over twice their RMSE.

    Under plain squared error, one wild row could give all the weight to the machine that missed it least.
    """
    squared = torch.stack([loss.pointwise(raw, query.y) for raw in members]).mean(0)
    usual = squared @ query.weights() / query.weights().sum()
    return (_WILD * usual / squared).nan_to_num(1.0).clamp(max=1).sqrt()


def _contenders(members: Tensor, query: Data, loss: Loss) -> Tensor:
    """Which machines may have weight: not one that is far behind the best.

    It could earn weight only from the prior, where the loss is near 0, or by cancelling one period's drift.
    """
    if not len(query):
        return torch.ones(len(members), dtype=torch.bool)
    losses = torch.stack([query.weights() @ loss.pointwise(raw, query.y) for raw in members])
    return ~(losses > _OUTRUN * losses.min().clamp(min=0))


def _weigh(members: Tensor, query: Data, loss: Loss, prior: Tensor) -> Tensor:
    """Convex weights with the least loss, pulled toward the shares of `prior`."""
    if query.task.guesses:
        # A few holidays would decide a squared error, and punish a forecast that is best on all other days.
        loss = Quantile(0.5, 1.0) if loss.least_squares else loss
        prior = prior.clamp(min=_FORECAST_PRIOR * len(query))
    elif query.times is not None:
        prior = torch.where(prior > 0, prior.clamp(min=tuning.TIMED_PRIOR * len(query)), 0)
    logits, total = (prior + 0.02).log(), total_loss(members, 0.0, query, loss)

    def objective(logits: Tensor) -> tuple[float, Tensor]:
        weights = logits.softmax(0)
        value, gradient = total(weights)
        if loss.dispersed:  # The Gaussian log likelihood at its best variance, whatever the units.
            value += 1e-24
            value, gradient = len(query) / 2 * np.log(value), gradient * (len(query) / 2 / value)
        pulled = weights * (gradient - weights @ gradient + prior.sum()) - prior
        return value - float(prior @ logits.log_softmax(0)), pulled

    if len(members) > 1 and len(query):
        logits = least(objective, logits, [(-20, 20)] * len(members))
    weights = logits.softmax(0)
    negligible = weights < tuning.NEGLIGIBLE_WEIGHT * weights.max()
    negligible[0] &= not query.task.guesses  # Baselines have no witnesses, so a forecaster keeps its kernel.
    weights[negligible] = 0
    return weights / weights.sum()
