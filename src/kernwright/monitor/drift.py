"""Covariate shift: two-sample tests of a batch against the training rows. No label is needed."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import stats
from torch import Tensor

from kernwright.errors import InputError
from kernwright.model import Model
from kernwright.model.outputs import output_names
from kernwright.model.variants import routed_raw
from kernwright.monitor.reference import DriftReference, Moments, RowSummary, reference_of, signature_of

_MOST_ROWS = 20_000
_FEW_ROWS = 2.0  # Regularization: a direction in which only about this many rows vary gets half weight.
_FLOOR = 1e-3  # A variance floor, which keeps effect sizes finite where the training rows never varied.
_SLIGHT, _LARGE = 0.1, 0.3
# Bonferroni weights of the families of tests. Within the last three, tests are weighted by importance.
_KERNEL, _PREDICTIONS, _COLUMNS, _LINKS, _OUTLIERS = 0.25, 0.15, 0.4, 0.12, 0.08
_REMOTE = (1, 5)  # Outliers are counted beyond these multiples of the distance to a fence.


@dataclass(frozen=True, eq=False, repr=False)
class Drift:
    """How a batch differs from the training rows. Printing it gives the verdict.

    Attributes
    ----------
    drifted : bool
        Whether `p_value` is at most the significance level.
    p_value : float
        For the null hypothesis that the batch has the training rows' distribution.
    size : float
        The effect size of the shift in the columns that the model relies on, or in its predictions if larger,
        in standard deviations. It does not grow with the batch. Under 0.1 is slight, and over 0.3 large.
    shift : float
        The change in the mean prediction: of the second of two classes, or of the output that moved most.
    predictions : DataFrame
        For each target or class, the mean prediction on the `training` rows and the `batch`, and the `shift`.
    columns : DataFrame
        By column, the worst first: its `part` of `size` squared, its own `size` and `p_value`, its
        `importance`, and the `change` in words, where there is a clear one.
    rows : int
        In the batch.
    """

    drifted: bool
    p_value: float
    size: float
    shift: float
    predictions: pd.DataFrame
    columns: pd.DataFrame
    rows: int

    def __repr__(self) -> str:
        chance = "p < 0.001" if self.p_value < 1e-3 else f"p = {self.p_value:.2g}"
        if not self.drifted:
            return f"No drift found in {self.rows:,} row(s) ({chance})."
        how = "slight" if self.size < _SLIGHT else "moderate" if self.size < _LARGE else "large"
        moved = self.predictions[self.predictions["shift"] == self.shift]
        name, before, after, _ = next(moved.itertuples())
        changes = [f" {column}: {change}." for column, change in self.columns["change"].items() if change]
        return (
            f"The batch has drifted ({chance}), and the change is {how} (size {self.size:.2f}). The mean "
            f"prediction for {name} went from {_text(before)} to {_text(after)}.{''.join(changes[:3])}"
        )

    def to_dict(self) -> dict[str, Any]:
        """Everything as plain values, as `kernwright drift --json` prints it."""
        frames = {"predictions": self.predictions, "columns": self.columns}
        return vars(self) | {name: it.reset_index().to_dict("records") for name, it in frames.items()}


def drift(model: Model, X: Any, level: float) -> Drift:
    """Test a user's table against the model's training rows."""
    x = model.encode(X)
    reference = reference_of(model)
    predicted = model.loss.answer(routed_raw(model, x))
    if reference.with_exposure:
        predicted = predicted * torch.tensor(model.schema.exposure(X))[:, None]
    return compare(model, reference, x, predicted, level)


def compare(
    model: Model,
    reference: DriftReference,
    x: Tensor,
    predicted: Tensor,
    level: float,
    design_effects: np.ndarray | None = None,
) -> Drift:
    """Test encoded rows and their `predicted` values (n, t) against the training rows.

    The test is a regularized maximum mean discrepancy (after Harchaoui, Bach and Moulines, 2008), in Nyström
    features of the model's kernel. The same statistic is taken of the predictions, of each column and of
    pairwise products of the top columns. Each column's outliers are counted too. A weighted Bonferroni bound
    combines them. `design_effects` (c, 2) divide each column's training and batch sample sizes.
    """
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise InputError(f"level must be a number between 0 and 1, such as 0.05, not {level!r}.")
    if not (rows := len(x)):
        raise InputError("The batch has no row.")
    batch_mean = predicted.mean(0)
    if rows > _MOST_ROWS:
        chosen = np.random.default_rng(0).choice(rows, _MOST_ROWS, replace=False)
        x, predicted = x[chosen], predicted[chosen]
    old, new = reference.training, reference.summarize(model, x, predicted)
    assert old is not None
    effects = np.ones((len(reference.columns), 2)) if design_effects is None else design_effects
    given = np.array([old.rows, new.rows])
    columns, tests, squared_size = _by_column(model, reference, new, x, given / effects, level)
    n, m = given / effects.max(0, initial=1)
    tests.append((_KERNEL, _p_value(old.kernel, new.kernel, n, m)))

    before, after = old.predictions, new.predictions
    edit = signature_of(model, reference.landmarks) - reference.signature
    means = {"training": before.mean + edit, "batch": batch_mean}
    shifts, unit = batch_mean - means["training"], before.covariance.diagonal().sqrt().clamp(min=1e-100)
    if not reference.frozen.any():  # Over time, predictions are expected to move.
        variance = (before.covariance + after.covariance).diagonal() / 2 + (1e-6 * batch_mean) ** 2 + 1e-200
        by_chance = (1 / n + 1 / m) * (4 + 2 * np.log(len(shifts)))  # Two standard errors, or more.
        squared_size = max(squared_size, float((shifts**2 / variance).max()) - by_chance)
        if (edit.abs() <= 1e-6 * unit).all():
            tests.append((_PREDICTIONS, _p_value(before.over(3 * unit), after.over(3 * unit), n, m)))
    p_value = min(1.0, *(p / share for share, p in tests))
    names = pd.Index(output_names(model), name="output", tupleize_cols=False)
    predictions = pd.DataFrame({name: it.numpy() for name, it in (means | {"shift": shifts}).items()}, names)
    two = model.classes is not None and len(names) == 2
    shift, size = float(shifts[1 if two else (shifts / unit).abs().argmax()]), float(squared_size**0.5)
    return Drift(p_value <= level, p_value, size, shift, predictions, columns, rows)


def _p_value(old: Moments, new: Moments, n: float, m: float) -> float:
    """A regularized Hotelling test of the difference δ between the means of n and of m bounded scores.

    The statistic is δᵀ (Σ + r I)⁻¹ δ / (1/n + 1/m), with Σ the covariance of all n + m rows. Under the null
    it is about Σ w χ², with w = λ / (λ + r) for each eigenvalue λ of Σ. That is approximated by one shifted
    and scaled χ² with the same three moments.
    """
    gap, share, noise = new.mean - old.mean, m / (n + m), 1 / n + 1 / m
    pooled = old.covariance.lerp(new.covariance, share).double() + share * (1 - share) * gap.outer(gap)
    values, vectors = torch.linalg.eigh(pooled)
    damped = values.clamp(min=0) + _FEW_ROWS * noise / max(1, len(gap)) ** 0.5
    first, second, third = (float(((values / damped).clamp(min=0) ** power).sum()) for power in (1, 2, 3))
    if first < 1e-9:
        return 1.0
    statistic, freedom = float(((gap @ vectors).square() / damped).sum()) / noise, second**3 / third**2
    return float(stats.chi2.sf(freedom + (statistic - first) * (freedom / second) ** 0.5, freedom))


def _compared(old: Moments, new: Moments, n: float, m: float) -> tuple[float, float]:
    """The p-value, and the squared Mahalanobis distance between the means less its null expectation."""
    spread = old.covariance.lerp(new.covariance, 0.5)
    inverse = torch.linalg.inv(spread + _FLOOR * torch.eye(len(spread)))
    gap = new.mean - old.mean
    squared = float(gap @ inverse @ gap - (inverse * old.covariance).sum() * (1 / n + 1 / m))
    return _p_value(old, new, n, m), max(0.0, squared)


def _outliers(remoteness: Tensor, n: float, m: float) -> tuple[float, float]:
    """The p-value of the count of rows beyond the fences, and the squared effect size of their proportion.

    The number of m rows outside the range of n others is beta-binomial, whatever their distribution. Even
    with a tail as heavy as Cauchy's, only one in r of those lies r times as far out. A fence is at r = 2.
    """
    shares = {2 * times: float((remoteness > times).double().mean()) for times in _REMOTE}
    counts = {r: round(share * m) for r, share in shares.items()}
    chances = [
        stats.betabinom.sf(count - 1, ceil(m), 2, r * n) if count else 1 for r, count in counts.items()
    ]
    share = max(shares.values())
    return min(1.0, len(shares) * min(chances)), share**2 / (share * (1 - share) / 2 + _FLOOR)


def _by_column(
    model: Model, reference: DriftReference, new: RowSummary, x: Tensor, counts: np.ndarray, level: float
) -> tuple[pd.DataFrame, list[tuple[float, float]], float]:
    """The per-column table; each family of tests' Bonferroni weight and p-value; and the squared size."""
    old, importances = reference.training, reference.importances.numpy()
    assert old is not None
    pairs = np.array(reference.links, int).reshape(-1, 2)
    bonds = importances[pairs].prod(1)
    remoteness = [reference.remoteness(model, features, x) for features in reference.features(model)]
    own = _each(_compared, old.columns, new.columns, *counts.T)
    linked = _each(_compared, old.links, new.links, *counts[pairs].min(1).T)
    far = _each(_outliers, remoteness, *counts.T)
    p_own, p_far, p_linked = map(_adjusted, (own[0], far[0], linked[0]), (importances, importances, bonds))
    # Among many pairs and outlier counts some stand out by chance, so only significant ones add to the size.
    link_parts = np.where(p_linked <= level, bonds**0.5 * linked[1], 0)
    squared = np.maximum(own[1], np.where(p_far <= level, far[1], 0))
    parts = importances * squared + np.bincount(pairs.ravel(), link_parts.repeat(2) / 2, len(importances))

    def change(k: int) -> str:
        share = float((remoteness[k] > 1).double().mean())
        if p_far[k] <= level and (share < 0.5 or p_own[k] > level):
            return f"{share:.1%} of rows lie far outside its training range"
        if p_own[k] <= level:
            return _change(model, reference, k, old.columns[k], new.columns[k], x)
        links = np.where((pairs == k).any(1), link_parts, 0)
        return f"its link with {reference.columns[pairs[links.argmax()].sum() - k]}" if links.any() else ""

    figures = {
        "part": parts / (parts.sum() or 1),
        "size": squared**0.5,
        "p_value": np.minimum(own[0], far[0]),
        "importance": importances,
        "change": list(map(change, range(len(parts)))),
    }
    frame = pd.DataFrame(figures, pd.Index(reference.columns, name="column"))
    families = (_COLUMNS, p_own), (_OUTLIERS, p_far), (_LINKS, p_linked)
    tests = [(share, float(p.min(initial=1))) for share, p in families]
    return frame.sort_values(["part", "p_value"], ascending=[False, True]), tests, float(parts.sum())


def _each(test: Callable[..., tuple[float, float]], *arguments: Any) -> np.ndarray:
    """The p-values and the squared sizes, (2, k), of a test that is run k times."""
    return np.array(list(map(test, *arguments))).reshape(-1, 2).T


def _adjusted(p_values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Weighted Bonferroni adjustment. A test with no weight gets a p-value of 1."""
    return np.divide(p_values * weights.sum(), weights, np.ones(len(weights)), where=weights > 0).clip(max=1)


def _change(model: Model, reference: DriftReference, k: int, old: Moments, new: Moments, x: Tensor) -> str:
    """In words, what changed most in the reference's column `k`."""
    name, features = reference.columns[k], reference.features(model)[k]
    j, levels = features[0], reference.levels(model, features[0])
    moves = (new.mean - old.mean) / (old.covariance.diagonal() + new.covariance.diagonal() + 1e-6).sqrt()

    def decoded(values: Tensor) -> list[Any]:
        rows = x.new_zeros(len(values), len(reference.frozen))
        rows[:, j] = values
        return list(model.decode(rows)[name])

    def share(words: str, at: int) -> str:
        return f"{words} went from {old.mean[at]:.0%} of rows to {new.mean[at]:.0%}"

    owners = [it for it in features for _ in reference.scores(model, it, x[:1])[0]]  # Of each score.
    moved = model.schema.features[owners[at := int(moves.abs().argmax())]]
    if model.schema.features[j].payload or (moved.payload and not model.schema.features[j].levels):
        if at == len(moves) - 1:
            return share("gaps", at)
        return "its words changed" if moved.role == "words" else "its numbers changed"
    if model.schema.features[j].levels:
        at = int(moves[: len(levels) + 2].argmax())  # The level that grew says more than the one that shrank.
        return share([*map(str, decoded(levels)), "rare or new levels", "gaps"][at], at)
    if at > 3 or moved.role == "text" or moved.name != name:
        return f"changed in {moved.name}"
    if at == 3:
        return share("gaps", at)
    at = 0 if moves[0].abs() > moves[at].abs() / 2 else at
    for words, shares in (("the median", [0.5]), ("the middle 80%", [0.1, 0.9])):
        before, after = (
            " to ".join(map(_text, decoded(side.nanquantile(x.new_tensor(shares), interpolation="nearest"))))
            for side in (reference.quantiles[j], x[:, j])
        )
        if before != after and (at == 0 or len(shares) == 2):
            return f"{words} was {before}, and is {after}"
    return f"its values are {'higher' if moves[0] > 0 else 'lower'}" if at == 0 else "its spread changed"


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.{3 if abs(value) < 1 else 5}g}"
    return str(value).removesuffix(" 00:00:00")
