"""What the query rows decide: calibrations, weights, and the predictions that the ledger may score."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from kernwright.fit.stacking import Fusion, cross_fit, fit_fusion
from kernwright.fit.trials import FoldRows, Output
from kernwright.losses import Loss
from kernwright.model.ledger import Scorer


@dataclass(frozen=True)
class Fused:
    """Machines calibrated and weighed. Each tensor holds raw predictions: every machine's, then their mix."""

    fusion: Fusion  # Chosen on all the query rows, to ship.
    on_sample: Tensor  # (machines + 1, s, t)
    on_query: Tensor  # (machines + 1, q, t) cross-fitted, so that no row's label had a part in its own


def scorer_for(folds: Sequence[FoldRows], loss: Loss) -> Scorer:
    """The scorer of these folds' rows."""
    baselines = [loss.baseline(rows.support) for rows in folds]
    return Scorer(loss, baselines, [rows.sample for rows in folds], [rows.query for rows in folds])


def fuse(outputs: Sequence[Output], scorer: Scorer, baseline: Tensor) -> Fused:
    """Calibrate and weigh machines on the scorer's query rows. What ships will start from `baseline`."""
    trust = torch.tensor([own.trust for own in outputs], dtype=torch.float64)
    given = torch.stack([own.query for own in outputs]), [own.linked for own in outputs], trust
    fusion = fit_fusion(*given, scorer.query, scorer.loss, baseline)
    members, mixed = cross_fit(*given, scorer.query, scorer.loss, scorer.query_baseline.mean(0))
    inside = fusion.members(torch.stack([own.sample for own in outputs]))
    return Fused(fusion, torch.cat([inside, fusion.mix(inside)[None]]), torch.cat([members, mixed[None]]))
