"""The base class of losses. Its defaults suit regression on one target with the identity link."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.losses.calibration import Calibration, fit_calibration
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

    y: Tensor  # (n, t) scaled to about 1, since LightGBM holds them in float32
    offset: Tensor  # (t,)
    spread: Tensor  # (t,)
    objective: dict[str, Any] = field(default_factory=dict)  # LightGBM's settings.
    l2_factor: float = 1.0  # Multiplies the L2 penalty on leaf values.


@dataclass(frozen=True, eq=False)
class Loss:
    """A loss of raw predictions (n, t) against targets (n, t).

    A subclass is a frozen dataclass with `names`, a `measure`, and `pointwise`, `gradient` and `curvature`.
    """

    #: The regressor's values of `loss=` that ask for it. The first is its name in a model file.
    names: ClassVar[tuple[str, ...]] = ()
    #: The kind of problem, in words.
    task: ClassVar[str] = "regression"
    #: Whether one least-squares solve fits it. Any other loss is fitted by IRLS (Newton's method).
    least_squares: ClassVar[bool] = False
    #: Whether targets may be right-censored. The loss then couples the rows, so none has its own error.
    censored: ClassVar[bool] = False
    #: Multiples of the least-squares ridge to choose among, if that ridge does not suit the loss.
    ridge_factors: ClassVar[tuple[float, ...]] = ()
    #: Whether the likelihood has an unknown dispersion parameter, as squared error has its noise variance.
    #: Without one, as for classes and survival, the machines' outputs are calibrated by that likelihood.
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
        """This loss, with any scale parameter estimated again from these rows."""
        return self

    @property
    def quantile(self) -> float | None:
        """The quantile level that the loss estimates, if it estimates one."""
        return None

    @property
    def measure(self) -> str:
        """The name of the metric that `error` returns."""
        raise NotImplementedError

    def check(self, y: Tensor, positions: np.ndarray) -> None:
        """Refuse targets outside the loss's domain. `positions` are their rows in the user's table."""

    def pointwise(self, raw: Tensor, y: Tensor) -> Tensor:
        """Each row's loss, (n,)."""
        raise NotImplementedError

    def gradient(self, raw: Tensor, y: Tensor) -> Tensor:
        """The derivative of `pointwise` in `raw`, (n, t)."""
        raise NotImplementedError

    def curvature(self, raw: Tensor, y: Tensor) -> Tensor:
        """The diagonal of the Hessian in `raw`, or a safe surrogate for it, (n, t)."""
        raise NotImplementedError

    def link(self, raw: Tensor) -> Tensor:
        """Map a raw prediction to the targets' scale. In a GLM's terms this is the inverse link."""
        return raw

    def answer(self, raw: Tensor) -> Tensor:
        """The prediction that users see, per unit of any exposure."""
        return self.link(raw)

    def raw_scale(self) -> Tensor | float:
        """The typical distance of raw predictions from the baseline."""
        return 1.0

    def precision(self) -> float:
        """The unit of raw prediction in which the tolerance of IRLS is measured."""
        return 1.0

    def baseline(self, data: Data) -> Tensor:
        """The best constant raw prediction (the null model), (t,)."""
        return data.mean()

    def error(self, raw: Tensor, y: Tensor, weight: Tensor) -> float:
        """The reported error metric: by default, the weighted mean loss."""
        return float(weight @ self.pointwise(raw, y) / weight.sum())

    def influence(self, raw: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        """Each row's empirical influence on `error`, (n,), for `standard_error`."""
        return weight / weight.sum() * (self.pointwise(raw, y) - self.error(raw, y, weight))

    def score(self, raw: Tensor, baseline: Tensor, rows: Data) -> tuple[float, float]:
        """1 - loss / the baseline's loss, and its standard error. For squared error this is R²."""
        own, base = (rows.weights() * self.pointwise(r.expand_as(rows.y), rows.y) for r in (raw, baseline))
        if not base.sum() > 0:
            return 0.0, 0.0  # A constant target leaves nothing to explain.
        ratio = own.sum() / base.sum()
        return float(1 - ratio), standard_error((own - ratio * base) / base.sum(), rows)

    def measures(self, raw: Tensor, rows: Data) -> dict[str, float]:
        """The task's own metrics for `evaluate`, in the targets' units."""
        weight = rows.weights() / rows.exposures()[:, 0]
        residual = (self.link(raw) - rows.y) * rows.exposures()
        return {
            "rmse": float((weight @ residual.square().mean(1) / weight.sum()).sqrt()),
            "mae": float(weight @ residual.abs().mean(1) / weight.sum()),
        }

    def verdict(self, targets: str, error: str, score: float) -> str:
        """The end of the report's sentence "On rows it never saw, ...". `error` is formatted already."""
        gain = f"{score:.1%} less than" if score > 0 else "no better than"
        return f"the model's {self.measure} for {targets} is {error}: {gain} a constant's."

    def working(self, data: Data) -> Data:
        """A least-squares surrogate on the raw scale (a working response), on which kernels are learned."""
        return data.with_task(loss=None)

    def quadratic(self, raw: Tensor, data: Data) -> Data:
        """The IRLS subproblem at `raw`: working response raw - gradient / curvature, weight curvature / 2."""
        curvature = self.curvature(raw, data.y).sum(1, keepdim=True)
        curvature = curvature.clamp(min=1e-4 * float(curvature.mean()) or 1e-12)
        return replace(
            data.with_task(loss=None, origin=tuple(self.baseline(data).tolist())),
            y=raw - self.gradient(raw, data.y) / curvature,
            weight=data.weights() * curvature[:, 0] / 2,
            labels=None,
        )

    def shift(self, raw: Tensor, data: Data) -> Tensor:
        """The intercept correction (t,) that removes the bias of raw predictions on these rows."""
        return raw.new_zeros(raw.shape[1])

    def calibrate(self, scores: Tensor, linked: bool, query: Data, baseline: Tensor) -> Calibration:
        """Calibrate a machine's `scores` on the `query` rows. `linked` scores are on the raw scale."""
        return Calibration() if self.dispersed else fit_calibration(self, scores, linked, query, baseline)

    def uneventful(self, data: Data) -> Tensor:
        """A mask (n,) of the rows in the majority class, or with no event."""
        return torch.zeros(len(data), dtype=torch.bool)

    def common(self, data: Data) -> Tensor | None:
        """The `uneventful` mask if it covers over 85% of the rows but not all of them, else None."""
        marked = self.uneventful(data)
        return marked if _NEARLY_ALL < marked.double().mean() < 1 else None

    def for_trees(self, data: Data) -> Data:
        """The task restated with a loss that LightGBM supports, which the trees then use."""
        return data

    def tree_objective(self, spread: float) -> dict[str, Any]:
        """LightGBM's settings for the loss, on targets that were divided by `spread`."""
        return {}

    def tree_targets(self, data: Data) -> TreeTargets:
        """The task as LightGBM takes it."""
        offset, spread = data.mean(), data.spread()
        return TreeTargets((data.y - offset) / spread, offset, spread, self.tree_objective(float(spread[0])))

    def tree_derivatives(self, raw: Tensor, data: Data) -> tuple[Tensor, Tensor]:
        """Each row's gradient and Hessian, (n, t), on the scale that the trees were grown on."""
        return raw - data.y, torch.ones_like(raw)

    def leaf_steps(self, newton: np.ndarray, leaves: np.ndarray, raw: Tensor, data: Data) -> np.ndarray:
        """Each leaf's value, given its `newton` step and the leaf of each row, `leaves` (n,)."""
        return newton


def standard_error(influence: Tensor, rows: Data) -> float:
    """The standard error of a statistic from each row's influence on it, clustered by any groups."""
    if rows.groups is not None:
        influence = rows.groups.unique(return_inverse=True)[1].bincount(influence)
    n = len(influence)
    return float((influence.square().sum() * n / (n - 1)).sqrt()) if n > 1 else torch.nan
