"""What every loss offers. The defaults suit a loss on one number, in that number's own units."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.losses.calibration import Calibration
from kernwright.runtime.records import record

#: Each loss, by the names that `loss=` takes for it.
LOSSES: dict[str, type["Loss"]] = {}

_NEARLY_ALL = 0.85


@dataclass(kw_only=True, eq=False, repr=False)
class LossOptions:
    """The regressor's settings that choose its loss."""

    loss: "str | Loss" = "squared_error"
    exposure: str | int | None = None
    tweedie_power: float = 1.5
    quantile: float = 0.5


@dataclass(frozen=True)
class TreeTargets:
    """A task as LightGBM takes it. A raw prediction is `offset` + `spread` × the trees' sum."""

    y: Tensor  # (n, t) near 1 in size, since LightGBM holds them in float32
    offset: Tensor  # (t,)
    spread: Tensor  # (t,)
    objective: dict[str, Any] = field(default_factory=dict)  # LightGBM's settings.
    rarity: float = 1.0  # How many times the penalty on leaves counts.


@dataclass(frozen=True, eq=False)
class Loss:
    """How raw predictions (n, t) are judged against targets (n, t).

    A subclass is a frozen dataclass with `names`, a `measure`, and `pointwise`, `gradient` and `curvature`.
    """

    #: The regressor's values of `loss=` that ask for it. The first is its name in a model file.
    names: ClassVar[tuple[str, ...]] = ()
    #: The kind of problem, in words.
    task: ClassVar[str] = "regression"
    #: Whether one least-squares solve serves it. Any other loss takes Newton's steps.
    least_squares: ClassVar[bool] = False
    #: Whether targets may be cut short. A row then has no error of its own, and is judged among the others.
    censored: ClassVar[bool] = False
    #: Multiples of the least-squares ridge to choose among, if that ridge does not suit the loss.
    ridge_factors: ClassVar[tuple[float, ...]] = ()
    #: Whether the loss is a log likelihood only up to an unknown scale, as a squared error is.
    dispersed: ClassVar[bool] = True
    #: Whether raw predictions are logarithms: of odds, of a rate or of a hazard.
    logarithmic: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if names := vars(cls).get("names"):
            LOSSES.update(dict.fromkeys(names, cls))
            record(names[0])(cls)

    @classmethod
    def create(cls, data: Data, options: LossOptions) -> "Loss":
        """The loss that a regressor's `options` ask for on these rows."""
        return cls()

    def scaled_to(self, data: Data) -> "Loss":
        """This loss, with any scale that it takes from the targets taken from these rows."""
        return self

    @property
    def quantile(self) -> float | None:
        """The share of targets that should lie below their predictions, if the loss aims for one."""
        return None

    @property
    def measure(self) -> str:
        """What `error` is, in words."""
        raise NotImplementedError

    def check(self, y: Tensor, positions: np.ndarray) -> None:
        """Refuse targets that the loss cannot judge. `positions` are their rows in the user's table."""

    def pointwise(self, raw: Tensor, y: Tensor) -> Tensor:
        """Each row's loss, (n,)."""
        raise NotImplementedError

    def gradient(self, raw: Tensor, y: Tensor) -> Tensor:
        """The derivative of `pointwise` in `raw`, (n, t)."""
        raise NotImplementedError

    def curvature(self, raw: Tensor, y: Tensor) -> Tensor:
        """The second derivative in each raw prediction, or a safe stand-in for it, (n, t)."""
        raise NotImplementedError

    def link(self, raw: Tensor) -> Tensor:
        """A raw prediction on the targets' own scale."""
        return raw

    def answer(self, raw: Tensor) -> Tensor:
        """What users get for a raw prediction, per unit of any exposure."""
        return self.link(raw)

    def reach(self) -> Tensor | float:
        """How far raw predictions typically lie from the baseline."""
        return 1.0

    def precision(self) -> float:
        """The change of a raw prediction that counts as 1 in the tolerance of Newton's steps."""
        return 1.0

    def baseline(self, data: Data) -> Tensor:
        """The best raw prediction that ignores the columns, (t,)."""
        return data.mean()

    def error(self, raw: Tensor, y: Tensor, weight: Tensor) -> float:
        """The mean loss in the units that people quote."""
        return float(weight @ self.pointwise(raw, y) / weight.sum())

    def influence(self, raw: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        """How far each row moves `error`, (n,), for `standard_error`."""
        return weight / weight.sum() * (self.pointwise(raw, y) - self.error(raw, y, weight))

    def score(self, raw: Tensor, baseline: Tensor, rows: Data) -> tuple[float, float]:
        """1 - loss / the baseline's loss, and its standard error. For squared error this is R²."""
        own, base = (rows.weights() * self.pointwise(r.expand_as(rows.y), rows.y) for r in (raw, baseline))
        if not base.sum() > 0:
            return 0.0, 0.0  # A constant target leaves nothing to explain.
        ratio = own.sum() / base.sum()
        return float(1 - ratio), standard_error((own - ratio * base) / base.sum(), rows)

    def measures(self, raw: Tensor, rows: Data) -> dict[str, float]:
        """The task's own figures for `evaluate`, in the targets' units."""
        exposure = torch.ones(len(rows), dtype=torch.float64) if rows.exposure is None else rows.exposure
        weight, miss = rows.weights() / exposure, (self.link(raw) - rows.y) * exposure[:, None]
        return {
            "rmse": float((weight @ miss.square().mean(1) / weight.sum()).sqrt()),
            "mae": float(weight @ miss.abs().mean(1) / weight.sum()),
        }

    def verdict(self, targets: str, error: str, score: float) -> str:
        """What follows "On rows it never saw," for the `targets` and their `error`, as they are shown."""
        gain = f"{score:.1%} less than" if score > 0 else "no better than"
        return f"the model's {self.measure} for {targets} is {error}: {gain} a constant's."

    def working(self, data: Data) -> Data:
        """A least-squares problem on the link's scale that resembles this one. Kernels are learned on it."""
        return data.with_task(loss=None)

    def quadratic(self, raw: Tensor, data: Data) -> Data:
        """The least-squares problem that matches the loss's slope and curvature at `raw`."""
        curvature = self.curvature(raw, data.y).sum(1, keepdim=True)
        curvature = curvature.clamp(min=1e-4 * float(curvature.mean()) or 1e-12)
        return replace(
            data.with_task(loss=None, origin=tuple(self.baseline(data).tolist())),
            y=raw - self.gradient(raw, data.y) / curvature,
            weight=data.weights() * curvature[:, 0] / 2,
            labels=None,
        )

    def shift(self, raw: Tensor, data: Data) -> Tensor:
        """What to add to raw predictions (t,) for their level to be right on these rows."""
        return raw.new_zeros(raw.shape[1])

    def calibrate(self, scores: Tensor, linked: bool, query: Data, baseline: Tensor) -> Calibration:
        """From a machine's `scores` on the `query` rows. `linked` scores are on the link's scale already."""
        return Calibration()

    def uneventful(self, data: Data) -> Tensor:
        """Marks the rows of the commonest class, or with no event, (n,)."""
        return torch.zeros(len(data), dtype=torch.bool)

    def common(self, data: Data) -> Tensor | None:
        """The marks of the `uneventful` rows, if they are nearly all the rows."""
        marked = self.uneventful(data)
        return marked if _NEARLY_ALL < marked.double().mean() < 1 else None

    def for_trees(self, data: Data) -> Data:
        """The problem as boosting can take it. Its own loss then answers for the trees."""
        return data

    def tree_objective(self, spread: float) -> dict[str, Any]:
        """LightGBM's settings for the loss, on targets that were divided by `spread`."""
        return {}

    def tree_targets(self, data: Data) -> TreeTargets:
        """The task as LightGBM takes it."""
        offset, spread = data.mean(), data.spread()
        return TreeTargets((data.y - offset) / spread, offset, spread, self.tree_objective(float(spread[0])))

    def tree_slopes(self, raw: Tensor, data: Data) -> tuple[Tensor, Tensor]:
        """Each row's slope and curvature, (n, t), on the scale that the trees were grown on."""
        return raw - data.y, torch.ones_like(raw)

    def leaf_steps(self, newton: np.ndarray, leaves: np.ndarray, raw: Tensor, data: Data) -> np.ndarray:
        """Each leaf's step, given Newton's and the `leaves` (n,) that the rows reach."""
        return newton


def standard_error(influence: Tensor, rows: Data) -> float:
    """From how far each row moves a figure. Rows of one group count as one observation."""
    if rows.groups is not None:
        influence = rows.groups.unique(return_inverse=True)[1].bincount(influence)
    n = len(influence)
    return float((influence.square().sum() * n / (n - 1)).sqrt()) if n > 1 else torch.nan
