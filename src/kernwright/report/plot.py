"""Matplotlib axes as inline SVG, which reads and prints without JavaScript.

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
from markupsafe import Markup, escape
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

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


def _tick(axis: Axis, value: float, _: int) -> str:
    """5000 is written as its neighbours are, 5k beside 10k, and with the digits that tell it from them."""
    low, high = axis.get_view_interval()
    largest = max(abs(low), abs(high))
    digits = max(6, 3 + math.ceil(math.log10(largest / abs(high - low)))) if largest else 6
    return f"{short(value / 1000, digits)}k" if 1000 <= abs(value) < 1e4 <= largest else short(value, digits)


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
