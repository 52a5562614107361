"""The report on a model of series: how it did against the naive forecast, and a few series with theirs."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from kernwright.errors import InputError, one_warning
from kernwright.explain.importance import column_importances
from kernwright.forecast import evidence as forecasts
from kernwright.model import Model
from kernwright.report.page import write_page
from kernwright.report.plot import BLUE, GREY, INK, chart, in_percent
from kernwright.report.privacy import veiled

_DRAWN = 6
_COVERAGE = 0.9
_MOST_BANDS = 12


@dataclass(frozen=True)
class Drawn:
    """One series' recent values, and what is to come."""

    name: str
    past: pd.Series
    future: pd.DataFrame  # prediction, naive, lower and upper, by time


def drawn_series(model: Model) -> list[Drawn]:
    """A few series, from the largest to the smallest. An interval that cannot be had is NaN."""
    panel = forecasts.panel_of(model)
    history, horizon, (count, length) = panel.history, panel.horizon, panel.history.places.shape
    ranks = np.unique(np.linspace(0, count - 1, _DRAWN).round().astype(int))
    chosen = np.argsort(-np.abs(panel.levels))[ranks]
    with one_warning(silent=True):  # The page says what other columns are taken to be.
        table = panel.future().iloc[(chosen[:, None] * horizon + np.arange(horizon)).ravel()]
    rows = panel.prepare(table, model.schema)
    predicted = panel.restored(model.raw(model.level_means(torch.from_numpy(rows.x))).numpy(), rows.anchors)
    try:
        lower, upper = forecasts.intervals(model, rows, predicted, _COVERAGE).T
    except InputError:
        lower = upper = predicted * np.nan
    lines = {"prediction": predicted, "naive": rows.anchors.naive, "lower": lower, "upper": upper}
    future = pd.DataFrame(lines, pd.Index(table[history.schema.time]))
    recent = np.arange(max(0, length - max(3 * horizon, 2 * panel.span)), length)
    names = [", ".join(map(str, name)) or panel.target for name in history.named(chosen).to_numpy()]
    return [
        Drawn(
            name,
            pd.Series(history.values[own, recent], history.when(recent)),
            future.iloc[k * horizon :][:horizon],
        )
        for k, (name, own) in enumerate(zip(names, chosen, strict=True))
    ]


def misses_by_step(model: Model) -> pd.DataFrame:
    """The held-out misses as shares of the values, for the model and the naive forecast, by steps ahead."""
    held, horizon = forecasts.backtest(model), forecasts.panel_of(model).horizon
    width = -(-horizon // _MOST_BANDS)
    misses = {
        "model": held.predicted - held.actual,
        "naive": held.anchors.naive - held.actual,
        "all": held.actual,
    }
    sums = pd.DataFrame(misses).abs().groupby(-(-held.moments.ahead.clip(max=horizon) // width) * width).sum()
    return sums[["model", "naive"]].div(sums["all"].replace(0, np.nan), axis=0)


@chart(440, 250)
def series_chart(axes: Axes, found: Drawn) -> None:
    """A series, and its forecast."""
    if found.past.index.dtype.kind == "M":
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=6))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, show_offset=False))
    future = found.future
    axes.plot(found.past, ".-", color=INK, linewidth=1.3, markersize=2)
    axes.fill_between(future.index, future["lower"], future["upper"], color=BLUE, alpha=0.2, linewidth=0)
    axes.plot(future["naive"], "--", color=GREY, linewidth=1.2)
    axes.plot(future["prediction"], ".-", color=BLUE, markersize=3)


@chart(440, 250)
def steps_chart(axes: Axes, found: pd.DataFrame) -> None:
    """How the misses grow."""
    axes.plot(found["naive"], "o--", color=GREY, linewidth=1.2, markersize=3)
    axes.plot(found["model"], "o-", color=BLUE, markersize=4)
    axes.set_ylim(bottom=0)
    axes.locator_params("x", integer=True)
    in_percent(axes.yaxis)


def write_forecast_report(model: Model, path: str | os.PathLike[str], *, rows: bool) -> Path:
    """Write the page. With `rows` false it draws no series."""
    importances = pd.Series(column_importances(model)).nlargest(12)
    return write_page(
        path,
        "forecast.html",
        model=model if rows else veiled(model),
        verdict=forecasts.verdict(model),
        drawn=drawn_series(model) if rows else [],
        steps=misses_by_step(model),
        importances=importances[importances > 0].to_dict(),
        series_chart=series_chart,
        steps_chart=steps_chart,
    )
