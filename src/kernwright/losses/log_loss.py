"""Classification, by the log loss."""

from dataclasses import dataclass

import numpy as np
import torch
from sklearn.metrics import roc_auc_score, roc_curve
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.losses.base import Loss, TreeTargets
from kernwright.runtime.records import record


@record("log_loss")
@dataclass(frozen=True, eq=False)
class LogLoss(Loss):
    """Cross-entropy: raw predictions are logits, and `link` is the softmax."""

    task = "classification"
    measure = "log loss"
    least_squares = True
    dispersed = False
    logarithmic = True

    def pointwise(self, raw: Tensor, y: Tensor) -> Tensor:
        # PyTorch's softmax is many times faster along a long axis than along a few classes.
        return -(raw.T.log_softmax(0) * y.T).sum(0)

    def gradient(self, raw: Tensor, y: Tensor) -> Tensor:
        return raw.T.softmax(0).T - y

    def curvature(self, raw: Tensor, y: Tensor) -> Tensor:
        p = raw.T.softmax(0).T
        return p * (1 - p)

    def link(self, raw: Tensor) -> Tensor:
        return raw.softmax(1)

    def baseline(self, data: Data) -> Tensor:
        # A class that the rows lack counts as half a row, so that its loss stays finite.
        rates = torch.where(data.mean() > 1e-12, data.mean(), 0.5 / len(data))
        return (rates / rates.sum()).log()

    def measures(self, raw: Tensor, rows: Data) -> dict[str, float]:
        """Log loss, Brier score and AUC (one-vs-rest for many classes); for two classes, Gini and KS too."""
        one_hot, proba, weight = rows.y.numpy(), raw.softmax(1).numpy(), rows.weights().numpy()
        both = one_hot.any(0) & ~one_hot.all(0)
        two = one_hot.shape[1] == 2
        brier = float(np.average(((proba - one_hot) ** 2).sum(1), weights=weight)) / (1 + two)
        figures = {"log_loss": self.error(raw, rows.y, rows.weights()), "brier": brier}
        if not both.any():
            return figures
        figures["auc"] = float(roc_auc_score(one_hot[:, both], proba[:, both], sample_weight=weight))
        if two:
            false, true, _ = roc_curve(one_hot[:, 1], proba[:, 1], sample_weight=weight)
            figures |= {"gini": 2 * figures["auc"] - 1, "ks": float(np.abs(true - false).max())}
        return figures

    def raw_scale(self) -> float:
        return 3.0

    def uneventful(self, data: Data) -> Tensor:
        assert data.labels is not None
        return data.labels == data.labels.bincount().argmax()

    def tree_targets(self, data: Data) -> TreeTargets:
        return TreeTargets(data.y, torch.zeros_like(data.y[0]), torch.ones_like(data.y[0]))

    def tree_derivatives(self, raw: Tensor, data: Data) -> tuple[Tensor, Tensor]:
        classes = raw.shape[1]
        damping = classes / (classes - 1) if classes > 2 else 1  # LightGBM's factor on a softmax's Hessian.
        return self.gradient(raw, data.y), self.curvature(raw, data.y) * damping
