"""Matplotlib axes as inline SVG, which reads and prints without JavaScript.

No text of the user's enters a drawing: titles, legends and category names are HTML, which wraps.
"""

import io
import json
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
    width: int = 400, height: int = 270
) -> Callable[[Callable[Concatenate[Axes, P], None]], Callable[Concatenate[str, P], Markup]]:
    """Turn `draw(axes, ...)` into `draw(description, ...)`, which returns SVG.

    The SVG's `data-frame` gives the axes' limits and box, so that a script can draw on them.
    """

    def decorate(draw: Callable[Concatenate[Axes, P], None]) -> Callable[Concatenate[str, P], Markup]:
        @wraps(draw)
        def render(description: str, /, *args: P.args, **kwargs: P.kwargs) -> Markup:
            box = [_LEFT, _TOP, width - _LEFT - _RIGHT, height - _TOP - _BOTTOM]
            with _LOCK, matplotlib.style.context(["default", _STYLE | {"svg.hashsalt": draw.__name__}]):
                figure = Figure((width / 72, height / 72), dpi=72, frameon=False)
                axes = figure.add_axes((_LEFT / width, _BOTTOM / height, box[2] / width, box[3] / height))
                for axis, length in ((axes.xaxis, 2 + width / 100), (axes.yaxis, 2 + height / 70)):
                    axis.set_major_locator(MaxNLocator(int(length), steps=[1, 2, 2.5, 5, 10]))
                    axis.set_major_formatter(FuncFormatter(partial(_tick, axis)))
                draw(axes, *args, **kwargs)
                stream = io.StringIO()
                FigureCanvasSVG(figure).print_svg(stream)
            frame = {
                "box": box,
                "x": [*axes.get_xlim(), axes.get_xscale() == "log"],
                "y": [*axes.get_ylim(), axes.get_yscale() == "log"],
            }
            body = " ".join(_SURPLUS.sub("", stream.getvalue().partition("</metadata>")[2]).split())
            return Markup(
                f'<svg viewBox="0 0 {width} {height}" role="img" aria-label="{escape(description)}" '
                f'data-frame="{escape(json.dumps(frame))}">{body}'
            )

        return render

    return decorate


def _tick(axis: Axis, value: float, _: int) -> str:
    """5000 is written as its neighbours are: 5k beside 10k."""
    beside_thousands = 1000 <= abs(value) < 1e4 <= max(abs(end) for end in axis.get_view_interval())
    return f"{short(value / 1000)}k" if beside_thousands else short(value)


def short(value: float) -> str:
    """A tick's label: 0.25, 1995, 12k, 3.5M."""
    size = abs(value)
    for least, unit, suffix in ((1e12, 1, ""), (1e9, 1e9, "B"), (1e6, 1e6, "M"), (1e4, 1e3, "k")):
        if size >= least:
            return f"{value / unit:.5g}{suffix}".replace("-", "−")
    return f"{value:z.6g}".replace("e-0", "e-").replace("-", "−")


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
