"""How the model behaved on held-out rows: its calibration, its coverage, and where it did worst."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import stats

from kernwright.data.columns.kinds import Column
from kernwright.errors import InputError
from kernwright.model.outputs import positive_class
from kernwright.report.formats import BLANK, cell, cells, digits_for, percent
from kernwright.report.outcomes import ALL, Chosen, Outcomes
from kernwright.report.privacy import LEAST_ROWS, blurred
from kernwright.uncertainty.conformal import held_out_distribution, held_out_sets

_MOST_POINTS = 1_200
_MOST_TARGETS = 4
_MOST_CLASSES = 10
_STEPS = 100
_Z = 1.96  # Standard errors to either end of a 95% interval.
_NAMES = {1: ["All rows"], 2: ["Lower risk", "Higher risk"], 3: ["Low risk", "Middle risk", "High risk"]}
_LEVELS = (0.5, 0.8, 0.9, 0.95)
_USUAL = _LEVELS.index(0.9)
_ENOUGH_ROWS = 40  # For a coverage, or a risk-coverage curve.
_SEGMENTS = 6
_SEGMENTED_ROWS = 20_000, 4_000  # The second is for survival, whose error compares every pair of rows.
_SEGMENTED_COLUMNS = 100
_SMALLEST_SEGMENT = 20
_OVERLAP = 0.7  # The share of its rows that makes a segment a repeat of another.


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


class Coverage:
    """Intervals of the first target, or sets of classes, each calibrated without its own row.

    The `table` has a line for each nominal coverage: that `asked`, the share `covered`, the intervals' median
    width or the sets' mean `size`, and for numbers the `crps` of the whole distribution on the same rows.
    """

    def __init__(self, held: Outcomes) -> None:
        if held.class_names:
            chosen, sets = held_out_sets(held.model, _LEVELS)
            found, crps = sets.numpy(), np.full(len(chosen), np.nan)
            inside, sizes = (found & (held.data.y[chosen] > 0).numpy()).any(2), found.sum(2)
            orders = {("surest third", "least sure third"): -held.predicted[chosen.numpy()].max(1)}
        else:
            chosen, distribution = held_out_distribution(held.model)
            found = np.stack([distribution.interval(level) for level in _LEVELS])
            truth, low, high = held.data.amounts()[chosen, 0], found[..., 0], found[..., 1]
            inside, sizes = (low <= truth.numpy()) & (truth.numpy() <= high), high - low
            crps, predicted = distribution.crps(truth).numpy(), held.predicted[chosen.numpy(), 0]
            orders = {
                ("narrowest third", "widest third"): sizes[_USUAL],
                ("lowest third of predictions", "highest third of predictions"): predicted,
            }
        lines: list[tuple[int, str, Chosen]] = [(k, "", ALL) for k in range(len(_LEVELS))]
        for (first, last), order in orders.items():
            if len(thirds := equal_parts(order, 3, _ENOUGH_ROWS)) == 3:
                lines += [(_USUAL, f", {first}", thirds[0]), (_USUAL, f", {last}", thirds[2])]
        self.table = pd.DataFrame(columns=["asked", "covered", "size", "crps"])
        for k, words, rows in lines:
            size = sizes[k, rows].mean() if held.class_names else np.median(sizes[k, rows])
            figures = [_LEVELS[k], inside[k, rows].mean(), size, crps[rows].mean()]
            self.table.loc[percent(_LEVELS[k]) + words] = figures
        self.positions = chosen.numpy()  # (c,) among the held-out rows
        self.usual = found[_USUAL]  # At 90%: the ends (c, 2), or (c, classes) of bool.


def coverage_of(held: Outcomes) -> Coverage | None:
    """None for survival, and where the rows are too few to calibrate on."""
    try:
        return Coverage(held) if held.task != "survival" and len(held) >= _ENOUGH_ROWS else None
    except InputError:
        return None


def risk_coverage(held: Outcomes, coverage: Coverage | None, sample: pd.DataFrame) -> pd.DataFrame | None:
    """The error on the rows that are kept, by the share that is declined. `attrs["rows"]` counts them all.

    One column declines by `novelty`, and any other by `doubt`: a wide interval or a low probability.
    """
    scores = {"novelty": -sample["familiarity"]}
    if held.task == "classification":
        scores["doubt"] = pd.Series(-held.predicted.max(1))
    elif coverage is not None:  # The error is per unit of exposure, and so is the width.
        widths = np.diff(coverage.usual) / held.data.exposures().numpy()[coverage.positions]
        scores["doubt"] = pd.Series(widths[:, 0], coverage.positions)
    rows = pd.DataFrame(scores, sample.loc[sample["drawn"]].index).dropna(axis=1, how="all").dropna()
    if len(rows) < _ENOUGH_ROWS:
        return None
    curves = pd.DataFrame(index=np.arange(21) / 40)
    for name, score in rows.items():
        order = np.array(score.sort_values(kind="stable").index)
        curves[name] = [held.error(order[: round(len(rows) * (1 - share))]) for share in curves.index]
    curves.attrs["rows"] = len(rows)
    return curves


class Segment:
    """Held-out rows with one level of a column, one fifth of its range, or no value in it."""

    def __init__(self, held: Outcomes, column: str, condition: str, rows: np.ndarray) -> None:
        self.column = column
        self.condition = condition
        self.rows = rows  # Positions among the held-out rows.
        self.error = held.error(rows)
        # Scaled by √n, as in a z-score, or the smallest segments would always lead.
        self.excess = np.nan_to_num((self.error - held.overall) * len(rows) ** 0.5)


def weakest_segments(held: Outcomes, columns: list[str], *, rows: bool) -> list[Segment]:
    """The worst segment of each of the worst few `columns`, which come most important first."""
    sample = held.sample(_SEGMENTED_ROWS[held.task == "survival"])
    least = max(_SMALLEST_SEGMENT, len(sample) // 50)
    fitted = {column.name: column for column in held.model.schema.fitted}
    starts = {feature.column: j for j, feature in reversed(list(enumerate(held.model.schema.features)))}
    found = []
    for name in columns[:_SEGMENTED_COLUMNS]:
        block = held.data.x.numpy()[sample, starts[name] : starts[name] + len(fitted[name].features())]
        parts = _parts(fitted[name], block, least, exact=rows)
        segments = [Segment(held, name, words, sample[part]) for words, part in parts if len(part) >= least]
        if len(segments) > 1:
            found.append(max(segments, key=lambda segment: segment.excess))
    worst: list[Segment] = []
    for segment in sorted((it for it in found if it.excess > 0), key=lambda it: -it.excess):
        # Correlated columns find the same rows, so show only one.
        if all(np.isin(segment.rows, other.rows).mean() < _OVERLAP for other in worst):
            worst.append(segment)
    return sorted(worst[:_SEGMENTS], key=lambda segment: -segment.error)


def _parts(column: Column, block: np.ndarray, least: int, *, exact: bool) -> Iterator[tuple[str, np.ndarray]]:
    """Each segment of a column's features (q, f), in words and as positions."""
    feature, values = column.features()[0], block[:, 0]
    known = np.flatnonzero(~np.isnan(values))

    def shown(rows: list[int]) -> list[str]:
        own = block[rows]
        if not exact and not feature.levels:
            own[:, 0] = [value if np.isnan(value) else blurred(value, values) for value in own[:, 0]]
        return [f"{n:.0f} words" for n in own[:, 0]] if feature.role == "text" else cells(column.decode(own))

    flags = [k for k, each in enumerate(column.features()) if each.role == "special"]
    for part in [np.flatnonzero(block[:, k]) for k in flags] or [np.flatnonzero(np.isnan(values))]:
        if len(part):
            [value] = [BLANK] if feature.role == "text" else shown([part[0]])
            yield "is missing" if value == BLANK else f"is {value}", part
    levels, sizes = np.unique(values[known], return_counts=True)
    if feature.levels or len(levels) <= 5:
        parts = [np.flatnonzero(values == level) for level in levels[sizes >= least]]
        yield from zip((f"is {value}" for value in shown([part[0] for part in parts])), parts, strict=True)
        return
    parts = [known[part] for part in equal_parts(values[known], 5, least)]
    ends = shown([row for part in parts for row in part[[0, -1]]])
    for k, (part, low, high) in enumerate(zip(parts, ends[::2], ends[1::2], strict=True)):
        # The ends stay open: an extreme is one row's own value.
        span = f"up to {high}" if k == 0 else f"{low} and up" if k == len(parts) - 1 else f"{low} to {high}"
        yield f"is {low}" if low == high else span, part


def equal_parts(values: np.ndarray, most: int, least_rows: int) -> list[np.ndarray]:
    """Positions sorted by `values`, cut into quantile bins that never split ties."""
    order = values.argsort(kind="stable")
    parts = max(1, min(most, len(values) // least_rows))
    cuts = values[order].searchsorted(values[order][len(values) * np.arange(1, parts) // parts])
    return [part for part in np.split(order, np.unique(cuts)) if len(part)]
