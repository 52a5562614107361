"""A forecaster's report: what comes next, and how it did against the seasonal naive forecast."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from kernwright.data.parsing.dates import stamps_of
from kernwright.errors import one_warning
from kernwright.explain.effects import column_importances
from kernwright.forecast.prediction import backtest, forecasts, intervals, panel_of, verdict
from kernwright.model import Model
from kernwright.report.charts import BLUE, GREY, INK, chart, in_percent
from kernwright.report.formats import cells, evenly
from kernwright.report.page import write_page
from kernwright.report.privacy import LEAST_ROWS, anonymized

_SHOWN, _LISTED_PERIODS = 6, 24
_COVERAGE = 0.9
_MOST_BANDS = 12


class Outlook(NamedTuple):
    """One series' recent values, and what is to come. Both are indexed by the local time."""

    name: str
    past: pd.Series
    future: pd.DataFrame  # prediction, naive, lower and upper


@one_warning(silent=True)  # The page says what other columns are taken to be.
def outlooks(model: Model, *, rows: bool) -> tuple[list[Outlook], np.ndarray]:
    """A few series, from the largest to the smallest, and the forecasts' total over every series.

    Without `rows` they have no names, and a series so short that its forecast would reveal it is left out.
    """
    panel = panel_of(model)
    history, calendar, length = panel.history, panel.history.calendar, panel.history.places.shape[1]
    prepared = panel.prepare(panel.future(), model.schema)
    predicted = forecasts(model, prepared)
    lower, upper = intervals(model, prepared, predicted, _COVERAGE).T
    lines = pd.DataFrame(
        {"prediction": predicted, "naive": prepared.baselines.naive, "lower": lower, "upper": upper}
    )

    def axis(times: np.ndarray) -> pd.Index:
        return stamps_of(calendar.local(times)) if calendar.dates else pd.Index(times)

    order = np.argsort(-np.abs(panel.levels))
    recent = np.arange(length)[-max(3 * panel.horizon, 2 * panel.span) :]
    ranks = np.flatnonzero(rows | (np.bincount(history.series)[order] >= LEAST_ROWS))
    found = []
    for rank in ranks[evenly(len(ranks), _SHOWN)]:
        own = order[rank]
        keys = history.named(order[[rank]]).to_numpy()[0]
        name = ", ".join(map(str, keys)) if rows else f"Series {rank + 1:,}"
        past = pd.Series(history.values[own, recent], axis(calendar.times(recent)))
        future = lines[own * panel.horizon :][: panel.horizon].set_axis(axis(panel.upcoming))
        found.append(Outlook(name if history.keys else panel.target, past, future))
    return found, predicted.reshape(len(order), -1).sum(0)


def misses_by_step(model: Model) -> pd.DataFrame:
    """The held-out WAPE (Σ|error| / Σ|actual|) of the model and the naive forecast, by steps ahead."""
    (past, predicted), horizon = backtest(model), panel_of(model).horizon
    width = -(-horizon // _MOST_BANDS)
    bands = -(-past.index.ahead.clip(max=horizon) // width) * width
    misses = pd.DataFrame({"model": predicted, "naive": past.baselines.naive}).sub(past.actual, axis=0)
    totals = pd.Series(past.actual).abs().groupby(bands).sum()
    return misses.abs().groupby(bands).sum().div(totals.replace(0, np.nan), axis=0)


@chart(440, 250)
def series_chart(axes: Axes, found: Outlook) -> None:
    """A series, and its forecast."""
    if found.past.index.dtype.kind == "M":
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=6))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, show_offset=False))
    future = found.future
    axes.plot(found.past, ".-", color=INK, linewidth=1.3, markersize=2)
    axes.fill_between(future.index, future["lower"], future["upper"], color=BLUE, alpha=0.2, linewidth=0)
    axes.plot(future["naive"], "--", color=GREY, linewidth=1.2)
    axes.plot(future["prediction"], ".-", color=BLUE, markersize=3)


@chart(440, 250)
def steps_chart(axes: Axes, found: pd.DataFrame) -> None:
    """The error by steps ahead."""
    axes.plot(found["naive"], "o--", color=GREY, linewidth=1.2, markersize=3)
    axes.plot(found["model"], "o-", color=BLUE, markersize=4)
    axes.set_ylim(bottom=0)
    axes.locator_params("x", integer=True)
    in_percent(axes.yaxis)


def write_forecast_report(model: Model, path: str | os.PathLike[str], *, rows: bool) -> Path:
    """Write the page. With `rows` false it draws no series, and names none."""
    panel, (shown, totals) = panel_of(model), outlooks(model, rows=rows)
    importances = pd.Series(column_importances(model)).nlargest(12)
    return write_page(
        path,
        "forecast.html",
        model=model if rows else anonymized(model),
        verdict=verdict(model),
        rows=rows,
        shown=shown,
        totals=totals if len(panel.history.names) > 1 else None,
        periods=cells(panel.history.written(panel.upcoming[:_LISTED_PERIODS])),
        steps=misses_by_step(model),
        importances=importances[importances > 0].to_dict(),
        series_chart=series_chart,
        steps_chart=steps_chart,
    )
