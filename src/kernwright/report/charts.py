"""The report's drawings. Each takes a piece of the summary and computes nothing of its own."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateFormatter, AutoDateLocator

from kernwright.report.behaviour import Agreement, RiskGroup
from kernwright.report.columns import Effect
from kernwright.report.coverage import RiskCoverage
from kernwright.report.plot import BLUE, GREY, ORANGE, PURPLE, SERIES, chart, in_percent


def _padded(values: np.ndarray, margin: float = 0.05) -> tuple[float, float]:
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    pad = margin * (high - low) if high - low > 1e-9 * abs(high) else margin * (abs(high) or 1)
    return low - pad, high + pad


@chart(440, 310)
def agreement(axes: Axes, found: Agreement, *, chances: bool = False) -> None:
    """Predicted against actual, about the diagonal."""
    ends = _padded(np.r_[found.points.ravel(), found.predicted, found.interval.ravel()])
    axes.plot(ends, ends, "--", color=GREY, linewidth=1.2)
    axes.plot(*found.points, "o", color=BLUE, alpha=0.3, markersize=3.5, markeredgewidth=0)
    colour = ORANGE if found.points.size else BLUE
    axes.vlines(found.predicted, *found.interval, color=colour, linewidth=1.2)
    axes.plot(found.predicted, found.actual, "o-", color=colour, markersize=4.5, linewidth=1.5)
    axes.set(xlim=ends, ylim=ends)
    if chances:
        axes.set(xlim=(limits := (max(ends[0], -0.02), min(ends[1], 1.02))), ylim=limits)
        in_percent(axes.xaxis)
        in_percent(axes.yaxis)


@chart(440, 310)
def declining(axes: Axes, found: RiskCoverage, *, shares: bool) -> None:
    """The risk-coverage curve: the error on the rows that are kept, as more are declined."""
    for errors, colour in ((found.by_doubt, BLUE), (found.by_familiarity, ORANGE)):
        if errors is not None:
            axes.plot(found.declined, errors, color=colour)
    axes.axhline(found.overall, linestyle="--", color=GREY, linewidth=1.2)
    axes.set(xlim=(0, found.declined[-1]), ylim=(0, 1.12 * axes.get_ylim()[1]))
    in_percent(axes.xaxis)
    if shares:
        in_percent(axes.yaxis)


@chart(440, 310, live=True)
def thresholds(axes: Axes, table: pd.DataFrame) -> None:
    """Recall, precision and the fraction flagged, against the threshold."""
    for name, colour in (("flagged", GREY), ("precision", ORANGE), ("recall", BLUE)):
        axes.plot(table.index, table[name], color=colour)
    axes.set(xlim=(0, 1), ylim=(0, 1.02))
    in_percent(axes.xaxis)
    in_percent(axes.yaxis)


@chart(440, 310)
def survival(axes: Axes, groups: list[RiskGroup]) -> None:
    """Each risk group's curve and band."""
    for group, colour in zip(groups, (BLUE, PURPLE, ORANGE), strict=False):
        low, high = group.band
        axes.fill_between(group.times, low, high, step="post", color=colour, alpha=0.13, linewidth=0)
        axes.step(group.times, group.surviving, where="post", color=colour)
    axes.set(xlim=(0, groups[0].times[-1] or 1), ylim=(0, 1.02))
    in_percent(axes.yaxis)


@chart(300, 180)
def effect(axes: Axes, found: Effect, span: tuple[float, float], *, chances: bool) -> None:
    """One column's effect, on the `span` that all the effects share."""
    if found.places.dtype.kind == "M":
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=4))
        axes.xaxis.set_major_formatter(AutoDateFormatter(locator))
    for answers, colour in zip(found.answers.T, SERIES, strict=False):
        axes.plot(found.places, answers, "o-", color=colour, markersize=2.8)
    axes.set_ylim(_padded(np.array(span), 0.08))
    if chances:
        in_percent(axes.yaxis)
