"""The pages for studying kernels: an audit's, and the playground."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from kernwright.report.charts import BLUE, GREEN, GREY, ORANGE, chart, in_decades, short
from kernwright.report.page import static, write_page

_WALL_ROWS = (100, 1_000_000)


def write_audit(audit: dict[str, Any], path: str | os.PathLike[str]) -> Path:
    """Write the page for an audit's `to_dict()`. It holds no row of the data."""
    paths = {name: _curves(lines) for name, lines in audit["paths"].items()}
    charts = {"ridge": _ridge, "capacity": _capacity}
    return write_page(path, "audit.html", audit=audit, paths=paths, charts=charts)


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


def _curves(path: dict[str, Any]) -> dict[str, Any]:
    """Add the noise variance to SURE, which estimates the risk without it, to compare with query error."""
    curves = {name: path[name] for name in ("alpha", "df", "residual", "query")}
    curves["sure"] = np.add(path["sure"], path["noise"]).tolist()
    return curves | {"best": {name: int(np.argmin(curves[name])) for name in ("sure", "query")}}


@chart(live=True)
def _ridge(axes: Axes, curves: dict[str, Any]) -> None:
    in_decades(axes, "x")
    for name, colour in (("residual", ORANGE), ("sure", GREEN), ("query", BLUE)):
        axes.plot(curves["alpha"], curves[name], color=colour)
    # The error at either end can be orders of magnitude larger, so zoom in on the minimum.
    query, sure = np.array(curves["query"]), np.array(curves["sure"])
    best = int(query.argmin())
    rise = np.clip(min(query[0], query[-1]) - query[best], 0.1 * query[best], 0.6 * query[best])
    low = max(0, min(query[best], sure.min()) - rise)
    high = max(query[best], sure.min()) + max(1.5 * rise, 0.5 * (query[best] - low))
    axes.set(xlim=(curves["alpha"][0], curves["alpha"][-1]), ylim=(low, high or 1))
    axes.plot(curves["alpha"][best], query[best], "v", color=BLUE, markersize=8, markerfacecolor="white")


@chart(400, 230)
def _capacity(axes: Axes, steps: list[dict[str, Any]]) -> None:
    support, query = ([step[name] for step in steps] for name in ("support_error", "query_error"))
    places = np.arange(len(steps))
    axes.fill_between(places, support, query, color=GREY, alpha=0.25, linewidth=0)
    axes.plot(places, support, "o-", color=ORANGE, markersize=4)
    axes.plot(places, query, "o-", color=BLUE, markersize=4)
    axes.set_xticks(places, [short(step["value"]) for step in steps])
    axes.margins(y=0.1)


def _setup() -> dict[str, Any]:
    """The data that the playground starts from. It does all the fitting itself."""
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
    axes.plot([rows, _WALL_ROWS[1]], [seconds, seconds * (_WALL_ROWS[1] / rows) ** 3], ":", color=BLUE)
    axes.set(xlim=_WALL_ROWS, ylim=(3e-4, 3e6))
    axes.set_yticks([1e-3, 1, 60, 3600, 86400], ["1 ms", "1 s", "1 min", "1 h", "1 day"])
