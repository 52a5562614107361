"""What became of held-out rows of low, middling and high predicted risk."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from kernwright.report.outcomes import Outcomes, equal_parts
from kernwright.report.privacy import LEAST_ROWS, blurred

_STEPS = 100
_NAMES = {1: ["All rows"], 2: ["Lower risk", "Higher risk"], 3: ["Low risk", "Middle risk", "High risk"]}


@dataclass(frozen=True)
class RiskGroup:
    """A Kaplan–Meier curve, on an even grid of times rather than at the rows' own."""

    name: str
    rows: int
    events: int
    times: np.ndarray  # (k,)
    surviving: np.ndarray  # (k,) NaN once no row of the group is followed any longer
    band: np.ndarray  # (2, k) 95%, by Greenwood's formula
    median: float | None  # None if the curve falls to a half only once next to no row is followed, or never.
    middle: int = _STEPS // 2  # The place in `times` that a table quotes.


def risk_groups(held: Outcomes, *, rows: bool) -> list[RiskGroup]:
    """Thirds of the rows, in rising order of risk."""
    time, event = held.actual.T
    times = np.linspace(0, float(f"{np.quantile(time, 0.95):.2g}"), _STEPS + 1)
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
