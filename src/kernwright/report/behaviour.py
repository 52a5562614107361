"""How predictions compared with what happened, on held-out rows."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from kernwright.model.outputs import positive_class
from kernwright.report.formats import cell, digits_for
from kernwright.report.outcomes import Outcomes, equal_parts
from kernwright.report.privacy import LEAST_ROWS, blurred

_MOST_POINTS = 1_200
_MOST_TARGETS = 4
_MOST_CLASSES = 10
_STEPS = 100
_NAMES = {1: ["All rows"], 2: ["Lower risk", "Higher risk"], 3: ["Low risk", "Middle risk", "High risk"]}


@dataclass(frozen=True)
class Agreement:
    """A reliability diagram: mean prediction and outcome in each bin of predictions, and some single rows."""

    name: str
    predicted: np.ndarray  # (groups,)
    actual: np.ndarray  # (groups,)
    reach: np.ndarray  # (2, groups) the ends of each mean's 95% interval
    points: np.ndarray  # (2, m) predicted, then actual


@dataclass(frozen=True)
class Confusion:
    """Rows by actual class, then by predicted class. The rarest classes may share a last line."""

    names: list[str]
    counts: np.ndarray  # (k, k)
    found: np.ndarray  # (k,) each class's recall
    mistakes: list[tuple[str, str, int]]  # The commonest: actual, predicted, rows.


@dataclass(frozen=True)
class RiskGroup:
    """A Kaplan–Meier curve, on an even grid of times rather than at the rows' own."""

    name: str
    rows: int
    events: int
    times: np.ndarray  # (k,)
    surviving: np.ndarray  # (k,) NaN once no row of the group is at risk
    band: np.ndarray  # (2, k) 95%, by Greenwood's formula
    median: float | None  # None if the curve reaches a half only when few rows are at risk, or never.
    middle: int = _STEPS // 2  # The place in `times` that a table quotes.


def agreements(held: Outcomes, *, rows: bool) -> list[Agreement]:
    """One for each of the first few targets, one for all the classes, and none for survival."""
    if held.task == "survival":
        return []
    if held.task == "classification":
        return [calibration(held)]
    # One row's rate, of rare events over a short exposure, says nothing and would stretch the axes.
    readable = held.data.exposure is None and (
        held.task != "log-link regression" or (held.actual > 0).mean() > 0.5
    )
    shown = held.sample(_MOST_POINTS if rows and readable else 0)
    found = []
    for k, name in enumerate(held.model.target_names[:_MOST_TARGETS]):
        predicted, actual = held.predicted[:, k], held.actual[:, k]
        guess, mean, size, spread = _group_means(held, predicted, actual)
        reach = mean + 1.96 * np.array([[-1], [1]]) * spread / np.sqrt(size)
        if level := held.model.loss.quantile:
            mean, reach = _group_quantiles(held, level)
            if not rows:  # A group's extreme quantile is one row's own value.
                inner = np.sort(actual)[[at := min(LEAST_ROWS, len(actual) // 2) - 1, -1 - at]]
                mean, reach = mean.clip(*inner), reach.clip(*inner)
        found.append(Agreement(cell(name), guess, mean, reach, np.stack([predicted[shown], actual[shown]])))
    return found


def calibration(held: Outcomes) -> Agreement:
    """The reliability diagram of the positive class, or with more classes of the top-label confidence."""
    assert held.model.classes is not None
    if len(held.model.classes) == 2:
        column = np.full(len(held), positive_class(held.model))
        name = f"“{held.class_names[column[0]]}”"
    else:
        name, column = "the predicted class", held.predicted.argmax(1)
    line = np.arange(len(held))
    guess, mean, size, _ = _group_means(held, held.predicted[line, column], held.actual[line, column])
    return Agreement(name, guess, mean, wilson(mean, size), np.empty((2, 0)))


def wilson(share: np.ndarray, size: np.ndarray | float) -> np.ndarray:
    """The ends (2, k) of Wilson's 95% score interval, which stays valid for a proportion of 0 or 1."""
    shrinkage = 1.96**2 / size
    reach = np.sqrt(shrinkage * share * (1 - share) + shrinkage**2 / 4)
    return (share + shrinkage / 2 + np.array([[-1], [1]]) * reach) / (1 + shrinkage)


def confusion(held: Outcomes) -> Confusion:
    """Counts of rows, whatever their weights."""
    names = held.class_names
    actual, predicted = held.actual.argmax(1), held.decisions
    pairs, times = np.unique(
        np.stack([actual, predicted], 1)[actual != predicted], axis=0, return_counts=True
    )
    mistakes = [
        (names[pairs[k, 0]], names[pairs[k, 1]], int(times[k])) for k in (-times).argsort(stable=True)[:3]
    ]
    place = np.arange(len(names))
    if len(names) > _MOST_CLASSES:
        kept = np.sort((-held.actual.sum(0)).argsort(stable=True)[: _MOST_CLASSES - 1])
        place[:] = len(kept)
        place[kept] = np.arange(len(kept))
        names = [*(names[k] for k in kept), f"{len(names) - len(kept):,} others"]
    counts = np.zeros((len(names), len(names)), dtype=int)
    np.add.at(counts, (place[actual], place[predicted]), 1)
    right, sizes = np.bincount(place[actual], actual == predicted, len(names)), counts.sum(1)
    return Confusion(names, counts, right / np.where(sizes, sizes, np.nan), mistakes)


def risk_groups(held: Outcomes, *, rows: bool) -> list[RiskGroup]:
    """Thirds of the rows, in rising order of risk."""
    time, event = held.actual.T
    last = float(np.quantile(time, 0.95))
    times = np.linspace(0, float(f"{last:.{digits_for(last, 10 * held.spread, 2)}g}"), _STEPS + 1)
    parts, groups = equal_parts(held.predicted[:, 0], 3, LEAST_ROWS), []
    for name, part in zip(_NAMES[len(parts)], parts, strict=True):
        curve = stats.ecdf(stats.CensoredData.right_censored(time[part], event[part] == 0)).sf
        surviving = curve.evaluate(times)
        at_risk = len(part) - np.sort(time[part]).searchsorted(curve.quantiles)
        deaths = np.bincount(curve.quantiles.searchsorted(time[part]), event[part], len(at_risk))
        variance = np.r_[0, np.cumsum(deaths / at_risk / np.maximum(at_risk - deaths, 1))]
        surviving[(times > time[part].max()) & (surviving > 0)] = np.nan
        reach = 1.96 * surviving * variance[curve.quantiles.searchsorted(times, "right")] ** 0.5
        halved = curve.quantiles[(curve.probabilities <= 0.5) & (at_risk >= min(LEAST_ROWS, len(part) / 4))]
        band = np.stack([surviving - reach, surviving + reach]).clip(0, 1)
        median = None if not len(halved) else float(halved[0]) if rows else blurred(halved[0], time)
        groups.append(RiskGroup(name, len(part), int(event[part].sum()), times, surviving, band, median))
    return groups


def _group_means(held: Outcomes, predicted: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """For each tenth of the rows: mean prediction, mean outcome, effective size, the outcomes' spread."""
    lines = []
    for part in _groups(predicted):
        mean, weight = held.mean(actual[part], part), held.weight[part]
        size = weight.sum() ** 2 / (weight @ weight)
        spread = np.linalg.norm(weight * (actual[part] - mean)) / np.linalg.norm(weight)
        lines.append([held.mean(predicted[part], part), mean, size, spread])
    return np.array(lines).T


def _group_quantiles(held: Outcomes, level: float) -> tuple[np.ndarray, np.ndarray]:
    """For each tenth of the rows: the outcomes' quantile, and the ends of its 95% interval."""
    lines = []
    for part in _groups(held.predicted[:, 0]):
        levels = level + np.array([0, -1.96, 1.96]) * (level * (1 - level) / len(part)) ** 0.5
        lines.append(
            np.quantile(
                held.actual[part, 0], levels.clip(0, 1), weights=held.weight[part], method="inverted_cdf"
            )
        )
    found = np.array(lines).T
    return found[0], found[1:]


def _groups(predicted: np.ndarray) -> list[np.ndarray]:
    parts = equal_parts(predicted, 10, 2 * LEAST_ROWS)
    return [part for part in parts if len(part) >= min(LEAST_ROWS, len(predicted))]
