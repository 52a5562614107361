"""The pages' charts: Matplotlib axes as inline SVG, which reads and prints without JavaScript.

No text of the user's enters a drawing: titles, legends and category names are HTML, which wraps.
"""

import io
import json
import math
import re
import threading
from collections.abc import Callable
from functools import partial, wraps
from typing import Concatenate, ParamSpec

import matplotlib.style
import numpy as np
import pandas as pd
from markupsafe import Markup, escape
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.dates import AutoDateFormatter, AutoDateLocator
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from kernwright.report.behaviour import Agreement, RiskGroup
from kernwright.report.columns import Effect

P = ParamSpec("P")

# The style sheet has the same colours, for legends and for what scripts draw.
INK, MUTED, GRID = "#1b2733", "#5c6b7a", "#e6eaef"
BLUE, ORANGE, GREEN, PURPLE, GREY = SERIES = "#1f62ad", "#d9690f", "#1b8a6b", "#8455b8", "#94a2b1"

_STYLE = {
    "svg.fonttype": "none",
    "font.size": 11.5,
    "text.parse_math": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "grid.color": GRID,
    "lines.linewidth": 2,
    "lines.solid_capstyle": "round",
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.major.pad": 6,
    "ytick.major.pad": 6,
}
_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 16, 10, 24
_SURPLUS = re.compile(r'<style.*?</style>|(?<=<g) id="[^"]*"|(?<=\.\d\d)\d+(?=[^<>]*>)', re.DOTALL)
_LOCK = threading.Lock()  # Matplotlib's settings are global.


def chart(
    width: int = 400, height: int = 270, *, live: bool = False
) -> Callable[[Callable[Concatenate[Axes, P], None]], Callable[Concatenate[str, P], Markup]]:
    """Turn `draw(axes, ...)` into `draw(description, ...)`, which returns SVG.

    If `live`, the SVG's `data-frame` gives the axes' limits and box, so that a script can draw on them.
    """

    def decorate(draw: Callable[Concatenate[Axes, P], None]) -> Callable[Concatenate[str, P], Markup]:
        @wraps(draw)
        def render(description: str, /, *args: P.args, **kwargs: P.kwargs) -> Markup:
            with _LOCK, matplotlib.style.context(["default", _STYLE | {"svg.hashsalt": draw.__name__}]):
                figure = Figure((width / 72, height / 72), dpi=72, frameon=False)
                axes = figure.add_axes((0, 0, 1, 1))
                for axis, length in ((axes.xaxis, 2 + width / 100), (axes.yaxis, 2 + height / 70)):
                    axis.set_major_locator(MaxNLocator(int(length), steps=[1, 2, 2.5, 5, 10]))
                    axis.set_major_formatter(FuncFormatter(partial(_tick, axis)))
                draw(axes, *args, **kwargs)
                # Long labels, such as a longitude's, need more room than the usual four figures.
                labels = axes.yaxis.get_major_formatter().format_ticks(list(axes.get_yticks()))
                longest = max(map(len, labels))
                left = max(_LEFT, min(width // 3, 8 + 7 * longest))
                box = [left, _TOP, width - left - _RIGHT, height - _TOP - _BOTTOM]
                axes.set_position((left / width, _BOTTOM / height, box[2] / width, box[3] / height))
                stream = io.StringIO()
                FigureCanvasSVG(figure).print_svg(stream)
            frame = {
                "box": box,
                "x": [*axes.get_xlim(), axes.get_xscale() == "log"],
                "y": [*axes.get_ylim(), axes.get_yscale() == "log"],
            }
            body = " ".join(_SURPLUS.sub("", stream.getvalue().partition("</metadata>")[2]).split())
            limits = f' data-frame="{escape(json.dumps(frame))}"' if live else ""
            return Markup(
                f'<svg viewBox="0 0 {width} {height}" role="img" aria-label="{escape(description)}"'
                f"{limits}>{body}"
            )

        return render

    return decorate


def short(value: float, digits: int = 6) -> str:
    """A tick's label: 0.25, 1995, 12k, 3.5M."""
    size = abs(value)
    for least, unit, suffix in ((1e12, 1, ""), (1e9, 1e9, "B"), (1e6, 1e6, "M"), (1e4, 1e3, "k")):
        if size >= least:
            return f"{value / unit:.{digits}g}{suffix}".replace("-", "−")
    return f"{value:z.{digits}g}".replace("e-0", "e-").replace("-", "−")


def in_percent(axis: Axis) -> None:
    """Label an axis of shares."""
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{short(round(100 * value, 6))}%"))


def in_decades(axes: Axes, which: str, label: Callable[[float], str] = short) -> None:
    """Make the "x" or "y" axis logarithmic."""
    axes.set(**{f"{which}scale": "log"})
    axis = axes.xaxis if which == "x" else axes.yaxis
    axis.set_major_locator(LogLocator(numticks=7))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: label(value)))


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
def declining(axes: Axes, curves: pd.DataFrame, *, shares: bool) -> None:
    """The risk-coverage curves: the error on the rows that are kept, as more are declined."""
    if "doubt" in curves:
        axes.plot(curves["doubt"], color=BLUE)
    axes.plot(curves["novelty"], color=ORANGE)
    axes.axhline(curves.loc[0, "novelty"], linestyle="--", color=GREY, linewidth=1.2)
    axes.set(xlim=(0, curves.index[-1]), ylim=(0, 1.12 * axes.get_ylim()[1]))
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


def _tick(axis: Axis, value: float, _: int) -> str:
    """5000 is written as its neighbours are, 5k beside 10k, and with the digits that tell it from them."""
    low, high = axis.get_view_interval()
    largest = max(abs(low), abs(high))
    digits = max(6, 3 + math.ceil(math.log10(largest / abs(high - low)))) if largest else 6
    return f"{short(value / 1000, digits)}k" if 1000 <= abs(value) < 1e4 <= largest else short(value, digits)


def _padded(values: np.ndarray, margin: float = 0.05) -> tuple[float, float]:
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    pad = margin * (high - low) if high - low > 1e-9 * abs(high) else margin * (abs(high) or 1)
    return low - pad, high + pad
