"""Fusion of kernels: K = Σ w K, and one solve."""

from kernwright.kernels.data import Data
from kernwright.losses import Loss
from kernwright.selection.fitting import Fit
from kernwright.selection.folds import Fold
from kernwright.selection.plan import Plan


def fit(data: Data, plan: Plan, folds: list[Fold], loss: Loss, alpha: float | None, criterion: str) -> Fit:
    """Like `fitting.fit`, with one machine on a convex mixture of the plan's kernels."""
    raise NotImplementedError
