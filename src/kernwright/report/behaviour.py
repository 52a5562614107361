"""How predictions compared with what happened, on held-out rows."""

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
_Z = 1.96  # Standard errors to either end of a 95% interval.
_NAMES = {1: ["All rows"], 2: ["Lower risk", "Higher risk"], 3: ["Low risk", "Middle risk", "High risk"]}


class Agreement:
    """A reliability diagram: the outcome in each tenth of the predictions, and with `rows` some single rows.

    `outputs` is the target's position or, for classes, the position of the class that each row is judged on.
    """

    def __init__(self, held: Outcomes, name: str, outputs: int | np.ndarray, *, rows: bool) -> None:
        predicted, actual = (side[np.arange(len(held)), outputs] for side in (held.predicted, held.actual))
        bins = equal_parts(predicted, 10, 2 * LEAST_ROWS)
        bins = [part for part in bins if len(part) >= min(LEAST_ROWS, len(held))]
        outcomes = np.array([_outcome(held, actual[part], held.weight[part]) for part in bins]).T
        if held.model.loss.quantile and not rows:  # A bin's extreme quantile is one row's own value.
            inner = min(LEAST_ROWS, len(held) // 2) - 1
            outcomes = outcomes.clip(*np.sort(actual)[[inner, -1 - inner]])
        # One row's rate, of rare events over a short exposure, says nothing and would stretch the axes.
        rare = held.task == "log-link regression" and (held.actual > 0).mean() <= 0.5
        shown = held.sample(_MOST_POINTS if rows and not rare and held.data.exposure is None else 0)
        self.name = name
        self.predicted = np.array([held.mean(predicted[part], part) for part in bins])
        self.actual = outcomes[0]
        self.interval = outcomes[1:]  # (2, bins)
        self.points = np.stack([predicted[shown], actual[shown]])


def agreements(held: Outcomes, *, rows: bool) -> list[Agreement]:
    """One for each of the first few targets, for the class of interest, or for the top-label confidence."""
    if held.task == "survival":
        return []
    if len(held.class_names) == 2:
        positive = positive_class(held.model)
        return [Agreement(held, f"“{held.class_names[positive]}”", positive, rows=False)]
    if held.class_names:
        return [Agreement(held, "the predicted class", held.predicted.argmax(1), rows=False)]
    names = held.model.target_names[:_MOST_TARGETS]
    return [Agreement(held, cell(name), k, rows=rows) for k, name in enumerate(names)]


def _outcome(held: Outcomes, actual: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """A bin's mean outcome, or its quantile under a quantile loss, then the ends of its 95% interval."""
    sides = np.array([0, -1, 1])
    if level := held.model.loss.quantile:
        levels = level + sides * _Z * np.sqrt(level * (1 - level) / len(actual))
        return np.quantile(actual, levels.clip(0, 1), weights=weight, method="inverted_cdf")
    mean = np.average(actual, weights=weight)
    if held.task != "classification":
        return mean + sides * _Z * np.linalg.norm(weight * (actual - mean)) / weight.sum()
    # Wilson's score interval stays valid for a proportion of 0 or 1.
    shrinkage = _Z**2 * (weight @ weight) / weight.sum() ** 2
    reach = np.sqrt(shrinkage * mean * (1 - mean) + shrinkage**2 / 4)
    return np.r_[mean, (mean + shrinkage / 2 + sides[1:] * reach) / (1 + shrinkage)]


class Confusion:
    """Rows, whatever their weights, by actual and by predicted class. The rarest classes may share a line."""

    def __init__(self, held: Outcomes) -> None:
        names = held.class_names
        full = np.zeros((len(names), len(names)), dtype=int)
        np.add.at(full, (held.actual.argmax(1), held.decisions), 1)
        wrong = [(names[i], names[j], int(full[i, j])) for i, j in np.argwhere(full) if i != j]
        self.mistakes = sorted(wrong, key=lambda mistake: -mistake[2])[:3]  # Actual, predicted, rows.
        lines = np.eye(len(names))  # (lines, classes) marks the classes on each line.
        if len(names) > _MOST_CLASSES:
            kept = np.sort((-full.sum(1)).argsort(stable=True)[: _MOST_CLASSES - 1])
            lines = np.vstack([lines[kept], 1 - lines[kept].sum(0)])
            names = [*(names[k] for k in kept), f"{len(names) - len(kept):,} others"]
        self.names = names
        self.counts = (lines @ full @ lines.T).astype(int)
        sizes = self.counts.sum(1)
        self.recall = lines @ full.diagonal() / np.where(sizes, sizes, np.nan)


class RiskGroup:
    """The Kaplan–Meier curve of a `part` of the rows, on an even grid of times rather than at their own."""

    middle = _STEPS // 2  # The place in `times` that a table quotes.

    def __init__(self, held: Outcomes, name: str, part: np.ndarray, times: np.ndarray, *, rows: bool) -> None:
        time, event = held.actual[part].T
        curve = stats.ecdf(stats.CensoredData.right_censored(time, event == 0)).sf
        at_risk = len(part) - np.sort(time).searchsorted(curve.quantiles)
        deaths = np.bincount(curve.quantiles.searchsorted(time), event, len(at_risk))
        greenwood = np.r_[0, np.cumsum(deaths / at_risk / np.maximum(at_risk - deaths, 1))]
        self.name = name
        self.rows = len(part)
        self.events = int(event.sum())
        self.times = times
        self.surviving = curve.evaluate(times)
        self.surviving[(times > time.max()) & (self.surviving > 0)] = np.nan  # No row is at risk any more.
        reach = _Z * self.surviving * greenwood[curve.quantiles.searchsorted(times, "right")] ** 0.5
        self.band = np.stack([self.surviving - reach, self.surviving + reach]).clip(0, 1)
        # There is no median if the curve reaches a half only when few rows are at risk.
        halved = curve.quantiles[(curve.probabilities <= 0.5) & (at_risk >= min(LEAST_ROWS, len(part) / 4))]
        self.median = None
        if len(halved):
            self.median = float(halved[0]) if rows else blurred(halved[0], held.actual[:, 0])


def risk_groups(held: Outcomes, *, rows: bool) -> list[RiskGroup]:
    """Thirds of the rows, in rising order of risk."""
    last = float(np.quantile(held.actual[:, 0], 0.95))
    times = np.linspace(0, float(f"{last:.{digits_for(last, 10 * held.spread, 2)}g}"), _STEPS + 1)
    parts = equal_parts(held.predicted[:, 0], 3, LEAST_ROWS)
    return [RiskGroup(held, _NAMES[len(parts)][k], part, times, rows=rows) for k, part in enumerate(parts)]
