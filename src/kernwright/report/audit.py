"""An audit as a page."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from kernwright.report.page import write_page
from kernwright.report.plot import BLUE, GREEN, GREY, ORANGE, chart, in_decades, short


def write_audit(audit: dict[str, Any], path: str | os.PathLike[str]) -> Path:
    """Write the page for an audit's `to_dict()`. It holds no row of the data."""
    paths = {name: _curves(lines) for name, lines in audit["paths"].items()}
    return write_page(
        path, "audit.html", audit=audit, paths=paths, ridge_chart=_ridge, capacity_chart=_capacity
    )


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
