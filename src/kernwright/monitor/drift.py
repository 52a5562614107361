"""Whether a batch differs from the training rows in ways that can move predictions. No label is needed."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import stats
from torch import Tensor

from kernwright.errors import InputError
from kernwright.model import Model
from kernwright.model.outline import column_masks
from kernwright.model.outputs import output_names
from kernwright.monitor.watch import Moments, Sighting, Watch, watch_of

_MOST_ROWS = 20_000
_FEW_ROWS = 2.0  # A direction in which only about this many rows differ from the rest counts half.
_FLOOR = 1e-3  # A variance that keeps the size of a shift finite where the training rows never varied.
_SLIGHT, _LARGE = 0.1, 0.3
# How the level is shared out. Within the columns and the links, it goes by importance.
_KERNEL, _ANSWERS, _COLUMNS, _LINKS = 0.25, 0.15, 0.4, 0.2


@dataclass(frozen=True, eq=False, repr=False)
class Drift:
    """How a batch differs from the training rows. Printing it gives the verdict.

    Attributes
    ----------
    drifted : bool
        Whether `p_value` is at most the level asked for.
    p_value : float
        The chance of so large a difference, had the batch come from where the training rows did.
    size : float
        How far the columns that the model relies on have moved, in standard deviations. It does not grow
        with the batch. Under 0.1 is slight, and over 0.3 large.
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
        name, (before, after, _) = next(
            it for it in self.predictions.iterrows() if it[1]["shift"] == self.shift
        )
        changes = [f" {column}: {change}." for column, change in self.columns["change"].items() if change]
        return (
            f"The batch has drifted ({chance}), and the change is {how} (size {self.size:.2f}). The mean "
            f"prediction for {name} went from {_text(before)} to {_text(after)}.{''.join(changes[:3])}"
        )

    def to_dict(self) -> dict[str, Any]:
        """Everything as plain values, as `kernwright drift --json` prints it."""
        frames = {
            name: getattr(self, name).reset_index().to_dict("records") for name in ("predictions", "columns")
        }
        return vars(self) | frames


def drift(model: Model, x: Tensor, level: float) -> Drift:
    """Test encoded rows against the training rows.

    The test is a regularized maximum mean discrepancy (after Harchaoui, Bach and Moulines, 2008), in Nyström
    features of the model's kernel. The same statistic is taken of the predictions, of each column and of
    the links between the leading columns, and a weighted Bonferroni bound joins them all.
    """
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise InputError(f"level must be a number between 0 and 1, such as 0.05, not {level!r}.")
    if not (rows := len(x)):
        raise InputError("The batch has no row.")
    if rows > _MOST_ROWS:
        x = x[np.random.default_rng(0).choice(rows, _MOST_ROWS, replace=False)]
    watch = watch_of(model)
    old, new, edit = watch.training, watch.sight(model, x), watch.edit(model)
    assert old is not None
    counts = old.rows, new.rows
    columns, p_columns, p_links, size = _by_column(model, watch, new, x, level)
    tests = [(_COLUMNS, p_columns), (_LINKS, p_links), (_KERNEL, _p_value(old.kernel, new.kernel, *counts))]
    unit = old.answers.covariance.diagonal().sqrt().clamp(min=1e-100)
    # Predictions are meant to move as time runs on, and an edit moves them too.
    if not watch.clocks.any() and (edit.abs() <= 1e-6 * unit).all():
        tests.append((_ANSWERS, _p_value(old.answers.over(3 * unit), new.answers.over(3 * unit), *counts)))
    p_value = min(1.0, *(p / share for share, p in tests))
    means = {"training": old.answers.mean + edit, "batch": new.answers.mean}
    shifts = means["batch"] - means["training"]
    names = pd.Index(output_names(model), name="output", tupleize_cols=False)
    predictions = pd.DataFrame({name: it.numpy() for name, it in (means | {"shift": shifts}).items()}, names)
    moved = 1 if model.classes is not None and len(names) == 2 else (shifts / unit).abs().argmax()
    return Drift(p_value <= level, p_value, size, float(shifts[moved]), predictions, columns, rows)


def _p_value(old: Moments, new: Moments, n: int, m: int) -> float:
    """For the gap δ between the means of n and of m rows' scores, which lie within about 1 of each other.

    The statistic is δᵀ (Σ + r I)⁻¹ δ / (1/n + 1/m), with Σ the covariance of all n + m rows. Were the rows
    dealt out at random, it would be near Σ w χ², with w = λ / (λ + r) for each eigenvalue λ of Σ. That is
    matched in three moments by one χ².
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


def _squared_size(old: Moments, new: Moments, n: int, m: int) -> float:
    """The squared Mahalanobis distance between the means, less what chance alone would give."""
    spread = old.covariance.lerp(new.covariance, 0.5)
    inverse = torch.linalg.inv(spread + _FLOOR * torch.eye(len(spread)))
    gap = new.mean - old.mean
    return max(0.0, float(gap @ inverse @ gap - (inverse * old.covariance).sum() * (1 / n + 1 / m)))


def _by_column(
    model: Model, watch: Watch, new: Sighting, x: Tensor, level: float
) -> tuple[pd.DataFrame, float, float, float]:
    """The frame of columns, the joint p-values of the columns and of their links, and the overall size."""
    old = watch.training
    assert old is not None
    own, linked = (
        np.array(
            [
                [measure(*pair, old.rows, new.rows) for pair in zip(*sides, strict=True)]
                for measure in (_p_value, _squared_size)
            ]
        )
        for sides in ((old.columns, new.columns), (old.links, new.links))
    )
    importances = watch.importances.numpy()
    pairs = np.array(watch.links, int).reshape(-1, 2)
    bonds = importances[pairs].prod(1)
    p_own, p_linked = _adjusted(own[0], importances), _adjusted(linked[0], bonds)
    # Of many links, some always look changed by chance. Only the clear ones count.
    link_parts = np.where(p_linked <= level, bonds**0.5 * linked[1], 0)
    own_parts = importances * own[1]
    parts = own_parts + np.bincount(pairs.ravel(), link_parts.repeat(2) / 2, len(importances))
    changes = []
    for k in range(len(parts)):
        mine = np.where((pairs == k).any(1), link_parts, 0)
        if p_own[k] <= level:
            changes.append(_change(model, watch, k, new.columns[k], x))
        else:
            changes.append(
                f"its link with {watch.columns[pairs[mine.argmax()].sum() - k]}" if mine.any() else ""
            )
    figures = {
        "part": parts / (parts.sum() or 1),
        "size": own[1] ** 0.5,
        "p_value": own[0],
        "importance": importances,
    }
    frame = pd.DataFrame(figures | {"change": changes}, pd.Index(watch.columns, name="column"))
    frame = frame.sort_values(["part", "p_value"], ascending=[False, True])
    return frame, float(p_own.min(initial=1)), float(p_linked.min(initial=1)), float(parts.sum() ** 0.5)


def _adjusted(p_values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each p-value over its share of the level. A test with no weight finds nothing."""
    return np.divide(p_values * weights.sum(), weights, np.ones(len(weights)), where=weights > 0).clip(max=1)


def _change(model: Model, watch: Watch, k: int, new: Moments, x: Tensor) -> str:
    """In words, what changed most in the watch's column `k`."""
    assert watch.training is not None
    name, old = watch.columns[k], watch.training.columns[k]
    features = column_masks(model)[name].nonzero()[:, 0]
    j, levels = int(features[0]), watch.levels(model, int(features[0]))
    moves = (new.mean - old.mean) / (old.covariance.diagonal() + new.covariance.diagonal() + 1e-6).sqrt()

    def decoded(values: Tensor) -> list[Any]:
        rows = x.new_zeros(len(values), len(watch.clocks))
        rows[:, j] = values
        return list(model.decode(rows)[name])

    def share(words: str, at: int) -> str:
        return f"{words} went from {old.mean[at]:.0%} of rows to {new.mean[at]:.0%}"

    if model.schema.features[j].levels:
        at = int(moves.argmax())  # The level that grew says more than the one that made room.
        return share([*map(str, decoded(levels)), "rare or new levels", "gaps"][at], at)
    if (at := int(moves.abs().argmax())) > 3 or model.schema.features[j].role == "text":
        return f"changed in {model.schema.features[features[at // 4]].name}"
    if at == 3:
        return share("gaps", at)
    at = 0 if moves[0].abs() > moves[at].abs() / 2 else at
    for words, shares in (("the median", [0.5]), ("the middle 80%", [0.1, 0.9])):
        before, after = (
            " to ".join(map(_text, decoded(side.nanquantile(x.new_tensor(shares), interpolation="nearest"))))
            for side in (watch.quantiles[j], x[:, j])
        )
        if before != after and (at == 0 or len(shares) == 2):
            return f"{words} was {before}, and is {after}"
    return f"its values are {'higher' if moves[0] > 0 else 'lower'}" if at == 0 else "its spread changed"


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.{3 if abs(value) < 1 else 5}g}"
    return str(value).removesuffix(" 00:00:00")
