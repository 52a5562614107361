"""An interactive page on two ideas: exact solves against gradient descent, and in-sample optimism."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from kernwright.report.page import static, write_page
from kernwright.report.plot import BLUE, GREEN, chart, in_decades, short

_ROWS = (100, 1_000_000)


def playground(path: str | os.PathLike[str] = "playground.html") -> Path:
    """Write the playground: one HTML file that fits small kernel machines in the browser, offline."""
    timings = json.loads(static("timings.json"))
    charts = {
        "fits": _blank("Points, and the two fitted curves", (-2.1, 2.1), (-2, 2)),
        "signal": _blank("Noisy points, the true signal and the fit", (-3.1, 3.1), (-2.6, 2.6)),
        "risk": _blank("Residual, SURE and true risk against the ridge", (1e-4, 100), (-0.05, 0.6), log=True),
        "wall": _wall("Seconds to solve, against rows", timings),
    }
    setup = _setup() | {"timings": timings}
    return write_page(path, "playground.html", setup=setup, timings=timings, charts=charts)


def _setup() -> dict[str, Any]:
    """The data that the page starts from. It does all the fitting itself."""
    generator = np.random.default_rng(4)
    x = np.linspace(-1.9, 1.9, 24) + generator.uniform(-0.05, 0.05, 24)
    y = np.sin(2.4 * x) + 0.2 * x + generator.normal(0, 0.16, 24)
    places = np.linspace(-3, 3, 60)
    return {
        "fits": {
            "x": x.round(3).tolist(),
            "y": y.round(3).tolist(),
            "eps": 0.25,
            "bias": 3.0,
            "alpha": 1.0,
            # Start at the wave's crests and troughs, since evenly spaced centers collapse together.
            "starts": [0.65, -0.65, 1.8, -1.9, 0.0, 1.25, -1.25, 0.3, -0.3, 1.55, -1.55, 0.95],
        },
        "ridge": {
            "x": places.tolist(),
            "signal": (np.sin(1.7 * places) + 0.4 * np.cos(3.4 * places)).tolist(),
            # A draw on which SURE stays close to the risk, as it does on average.
            "noise": np.random.default_rng(1).normal(size=60).round(4).tolist(),
            "sigma": 0.5,
            "lengthscale": 0.25,
            "alphas": np.logspace(-4, 2, 49).tolist(),
        },
    }


@chart(440, 300, live=True)
def _blank(axes: Axes, x: tuple[float, float], y: tuple[float, float], *, log: bool = False) -> None:
    if log:
        in_decades(axes, "x")
    axes.set(xlim=x, ylim=y)


@chart(440, 300, live=True)
def _wall(axes: Axes, timings: dict[str, Any]) -> None:
    in_decades(axes, "x", lambda rows: "1k" if rows == 1000 else short(rows))
    in_decades(axes, "y")
    for name, colour in (("exact", BLUE), ("cells", GREEN)):
        axes.plot(timings[name]["rows"], timings[name]["seconds"], "o-", color=colour, markersize=4)
    rows, seconds = timings["exact"]["rows"][-1], timings["exact"]["seconds"][-1]
    axes.plot([rows, _ROWS[1]], [seconds, seconds * (_ROWS[1] / rows) ** 3], ":", color=BLUE)
    axes.set(xlim=_ROWS, ylim=(3e-4, 3e6))
    axes.set_yticks([1e-3, 1, 60, 3600, 86400], ["1 ms", "1 s", "1 min", "1 h", "1 day"])
