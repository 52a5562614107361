"""Fitting a global forecaster: the series' history becomes tabular examples for the ordinary fit."""

from dataclasses import replace
from math import inf, nan
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import torch

from kernwright.data.columns.frames import as_frame, as_pandas
from kernwright.data.columns.options import select, select_one
from kernwright.data.columns.schema import Schema
from kernwright.data.parsing.cells import Style
from kernwright.data.rows.data import Data
from kernwright.data.rows.table import TrainingTable
from kernwright.data.rows.targets import Targets
from kernwright.data.series.calendar import season_in, seasons_of
from kernwright.data.series.features import MEDIAN_COLUMN, NAIVE_COLUMN, ForecastIndex
from kernwright.data.series.history import History, coded_dates, time_pattern
from kernwright.data.series.panel import Examples, Panel, as_matrix
from kernwright.errors import InputError
from kernwright.fit import advice
from kernwright.fit.assembly import assemble, fit_rows
from kernwright.fit.search import TimeLimit
from kernwright.fit.settings import Settings
from kernwright.forecast.prediction import backtest
from kernwright.losses import loss_for
from kernwright.model import Fold, Model
from kernwright.model.ledger import FUSED, NAIVE, Entry

_EXAMPLES = 4_000
_MOST_TURNS = 4  # How often one value may be a target, each time from another origin.
_FOLDS = 3
_SCORED = 0.35  # The share of the origins that are held out.
_OLDEST = 0.1  # When subsampling, the oldest value's probability of being a target, relative to the newest's.
_LONGEST_HORIZON = 10_000
_FEWEST_PERIODS = 4
_UNSUITED = {"gap": 0, "exposure": None, "keep_rows": True, "fusion": "machines"}  # Only these values work.
_OTHER_MEASURE = (
    "behind its members in the target's units, where the largest series decide; the weights count all alike"
)


def fit_forecasts(X: Any, targets: Targets, sample_weight: Any, groups: Any, settings: Settings) -> Model:
    """A forecaster's model."""
    X, limit = as_pandas(X), TimeLimit(settings.time_limit or inf)
    _check(settings, targets, groups)
    source, history = _read(X, targets, sample_weight, settings)
    if (length := history.places.shape[1]) < _FEWEST_PERIODS:
        raise InputError(f"A forecast needs at least {_FEWEST_PERIODS} periods of history, not {length}.")
    seasons, first_origin = _seasons(history, settings.horizon)
    panel = Panel.of(history, targets.names[0], int(settings.horizon or seasons[0]), seasons)

    reach = min(panel.horizon, (length - 1) // 3, length - _FOLDS - first_origin)
    rows, origins = _sample_examples(history, panel.horizon, source.data.task.seed)
    index = history.index(history.series[rows], history.period[rows], origins)
    folds = _folds(index, origins, (first_origin, length - 1 - reach), settings)
    baselines, columns = panel.columns(history.x[rows], index)
    examples, schema = Examples(index, baselines, history.y[rows]), panel.schema_for(columns)
    cells = pd.MultiIndex.from_arrays(history.locate(history.schema.encode(X)))[source.positions]
    given = np.flatnonzero(~cells.duplicated("last"))[rows]  # The history keeps the last of any repeats.
    data = _as_rows(source.data.take(given), schema, as_matrix(columns, schema), examples)
    # With this gap, a period's stacking weights use only values known at each of its origins.
    gap = float((index.period - origins).max() - 1)
    data = data.with_task(gap=gap, guesses=_ranked_baselines(data.take(folds[0].support), panel))
    fit = fit_rows(data, folds, settings, limit)

    table = TrainingTable(schema, targets, data, source.positions[given], source.labels[given], [], [])
    notes = (*source.notes, *_notes(panel, examples, folds, len(source.data), settings), *fit.notes)
    panel = replace(panel, examples=examples.take(fit.order.numpy()))
    model = replace(assemble(table, data, fit, notes, ()), panel=panel)
    ledger, provenance = _against_naive(model, panel), model.provenance | {"rows": len(history.y)}
    short = f"The history is too short to score more than {reach:,} of the {panel.horizon:,} steps ahead."
    warnings = (*model.warnings, *advice.on_naive(ledger), *([short] if reach < panel.horizon else []))
    return replace(model, ledger=ledger, warnings=warnings, provenance=provenance)


def _check(settings: Settings, targets: Targets, groups: Any) -> None:
    if settings.time is None:
        raise InputError("A forecast needs a time column. Name one with time= (--time).")
    horizon = settings.horizon
    if horizon is not None and not (isinstance(horizon, Integral) and 1 <= int(horizon) <= _LONGEST_HORIZON):
        raise InputError(
            f"horizon must be a whole number of periods, from 1 to {_LONGEST_HORIZON:,}, not {horizon!r}."
        )
    if len(targets.names) > 1:
        raise InputError("A forecast takes one target. Stack the targets in one column, as more series.")
    for name, plain in _UNSUITED.items():
        if (value := getattr(settings, name)) != plain:
            raise InputError(f"A forecast cannot take {name}={value!r}. Leave it out.")
    if groups is not None:
        raise InputError("A forecast cannot take groups. Leave it out.")


def _read(X: Any, targets: Targets, weight: Any, settings: Settings) -> tuple[TrainingTable, History]:
    """The user's table and its series. Times that are written as codes are read as dates."""
    frame = as_frame(X)
    keys = sorted(select(frame.names, settings.series, "series"), key=frame.names.index)
    if (time := str(select_one(frame.names, settings.time, "time"))) in keys:
        raise InputError("The time column cannot also be in series.")
    at = frame.names.index(time)
    cells, dated = frame.columns()[at], X
    if pattern := time_pattern(time, cells):
        dated = pd.DataFrame(frame.data, columns=None if frame.named else frame.names).copy(deep=False)
        dated.isetitem(at, coded_dates(time, cells, pattern))
    categorical = [*keys, *select(frame.names, settings.categorical, "categorical")]
    source = replace(settings, categorical=categorical).read(dated, targets, weight, None)
    schema, y = source.schema, np.full(len(targets.values), np.nan)
    if pattern:
        column = replace(schema.column(time), style=Style("date", pattern=pattern))
        schema = replace(schema.replacing([column]), named=frame.named)
    y[source.positions] = source.data.y[:, 0].numpy()
    assert source.data.times is not None
    periods = str(cells.dtype) if isinstance(cells.dtype, pd.PeriodDtype) else ""
    time_type = "numbers" if cells.dtype.kind in "iuf" else periods
    return source, History.empty(schema, keys, source.data.times.numpy(), time_type).with_rows(X, y)


def _seasons(history: History, horizon: int | None) -> tuple[tuple[int, ...], int]:
    """The seasons, and the first origin that may be scored: the last period used to estimate them."""
    calendar, length = history.calendar, history.places.shape[1]
    if found := seasons_of(calendar, length):
        # With eight weeks of sub-daily data, use the weekly season alone.
        return found[-1:] if calendar.step < 1 and length >= 8 * found[-1] else found, 0
    if calendar.dates and calendar.step >= 1 and calendar.cycles():
        return (1,), 0
    known = min(round(0.7 * length), length - _FOLDS - min(horizon or length // 4, length // 3))
    return ((season_in(history.values[:, :known]),), known - 1) if known > _FEWEST_PERIODS else ((1,), 0)


def _sample_examples(history: History, horizon: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Sample rows of the history to forecast, and an origin for each, without looking at the values."""
    rng, ordered = np.random.default_rng(seed), history.places[history.places >= 0]
    rows = ordered[1:][np.diff(history.series[ordered]) == 0]  # A series' first value has no past.
    if len(rows) > _EXAMPLES:
        chance = _OLDEST ** (1 - history.period[rows] / history.period.max())
        rows = np.sort(rng.choice(rows, _EXAMPLES, replace=False, p=chance / chance.sum()))
    turns = int(np.clip(_EXAMPLES // max(1, len(rows)), 1, min(horizon, _MOST_TURNS)))
    shifts = rng.integers(horizon, size=len(rows))[:, None] + np.arange(turns) * horizon // turns
    ahead = 1 + shifts % horizon
    rows = np.repeat(rows, turns)
    origins = history.period[rows] - ahead.ravel()
    # Where the series had not begun by then, a nearer origin is drawn.
    first = (history.places >= 0).argmax(1)[history.series[rows]]
    origins = np.where(origins < first, rng.integers(first, history.period[rows]), origins)
    once = np.unique(np.c_[rows, origins], axis=0)
    return once[:, 0], once[:, 1]


def _folds(
    index: ForecastIndex, origins: np.ndarray, bounds: tuple[int, int], settings: Settings
) -> list[Fold]:
    """Rolling-origin folds within `bounds`. Each block of origins trains on the periods up to its first."""
    cv = settings.cv
    if not (cv == "auto" if isinstance(cv, str) else isinstance(cv, Integral) and int(cv) >= 2):
        raise InputError("A forecast's folds are rolling origins: cv must be 'auto' or their number.")
    count = (_FOLDS if cv == "auto" else int(cv)) if settings.refit else 1
    scored = np.unique(origins[origins <= bounds[1]])
    scored = scored[-max(count, round(_SCORED * len(scored))) :]
    runs = np.array_split(scored[scored >= bounds[0]], count)
    sides = ((index.period <= run[0], np.isin(origins, run)) for run in runs if len(run))
    folds = [Fold(*(torch.from_numpy(np.flatnonzero(it)) for it in own)) for own in sides if own[0].sum() > 1]
    if not folds:
        raise InputError(
            "The series are too short to learn a forecast on early periods and score it on later ones."
        )
    return folds


def _as_rows(own: Data, schema: Schema, x: np.ndarray, examples: Examples) -> Data:
    """The examples as `Data`, given their source rows `own`. Errors correlate, so periods are the groups."""
    names = [feature.name for feature in schema.features]
    signs = dict(zip((feature.name for feature in own.features), own.task.monotone, strict=False))
    monotone = tuple(signs.get(name.removesuffix(" (change)"), 0) for name in names) if signs else ()
    task = replace(own.task, monotone=monotone)
    if loss_for(own).quantile is None:  # Scaling and clipping already make the fit robust.
        task = replace(task, loss=None)
    periods = torch.from_numpy(examples.index.period)
    y = torch.from_numpy(examples.baselines.relative(examples.actual))[:, None]
    rows = Data(torch.from_numpy(x), y, schema.features, weight=own.weight, task=task)
    return replace(rows, groups=periods, times=periods.double())


def _ranked_baselines(early: Data, panel: Panel) -> tuple[tuple[str, int | None], ...]:
    """Each baseline's name and feature, best first by MAE on the `early` rows. They need no held-out rows."""
    names, seasonal = [feature.name for feature in early.features], panel.seasons[0] > 1
    columns = {NAIVE: NAIVE_COLUMN} | ({"seasonal median": MEDIAN_COLUMN} if seasonal else {})
    found = {"smoothing": None} | {name: names.index(panel.column(it)) for name, it in columns.items()}
    errors = {name: (early.y[:, 0] - (0 if j is None else early.x[:, j])).abs() for name, j in found.items()}
    return tuple(sorted(found.items(), key=lambda it: float(early.weights() @ errors[it[0]])))


def _against_naive(model: Model, panel: Panel) -> tuple[Entry, ...]:
    """The ledger with the seasonal naive forecast as its baseline, and its errors in the target's units."""
    held, query = model.kept.held_out, model.kept.query
    past, _ = backtest(model)
    found = {
        name: panel.restored(raw.numpy(), past.baselines, past.index.origin)
        for name, raw in (held.members | {FUSED: held.raw}).items()
    }
    found[NAIVE] = past.baselines.naive
    actual, weight = torch.from_numpy(past.actual)[:, None], query.weights()
    naive = next(it for it in model.ledger if it.kernel == NAIVE)
    ledger = []
    for line in model.ledger:
        if line.kernel not in found:  # It is only for comparison.
            ledger.append(replace(line, support=nan, query=nan, query_se=nan, error=nan))
            continue
        score, se = model.loss.score(held.members.get(line.kernel, held.raw), held.members[NAIVE], query)
        support = 1 - (1 - line.support) / (1 - naive.support) if naive.support < 1 else 0.0
        error = model.loss.error(torch.from_numpy(found[line.kernel])[:, None], actual, weight)
        ledger.append(replace(line, support=support, query=score, query_se=se, error=error))
    fused = ledger.pop()
    if not fused.note and all(fused.error > 1.01 * line.error for line in ledger if line.weight):
        fused = replace(fused, note=_OTHER_MEASURE)
    return (*ledger, fused)


def _notes(panel: Panel, examples: Examples, folds: list[Fold], given: int, settings: Settings) -> list[str]:
    history, season = panel.history, panel.seasons[0]
    known = history.places >= 0
    count, length = known.shape
    periods, calendar = np.arange(length), history.calendar
    inside = (periods > known.argmax(1)[:, None]) & (periods < panel.latest.origin[:, None])
    occurring = calendar.periods(calendar.times(periods)) == periods  # A clock change skips some periods.
    gaps = (inside & ~known)[:, occurring].sum()
    scored = examples.index.origin[torch.cat([fold.query for fold in folds]).numpy()]
    seasonal, repeats = f"a season of {season}" if season > 1 else "no season", given - len(history.y)
    notes = [
        f"The table has {count:,} series over {length:,} {calendar.unit}s, with {seasonal}. "
        f"The horizon is {panel.horizon:,}.",
        f"Query scores come from {len(scored):,} forecasts at {len(np.unique(scored)):,} origins, "
        f"over {len(folds)} forward folds. No value after an origin had a part in its forecast.",
    ]
    if gaps:
        notes.append(f"{gaps:,} values are missing inside the series. Add rows for those that are 0.")
    if repeats:
        notes.append(f"Dropped {repeats:,} rows that repeat another's series and period.")
    if (loss := settings.loss) not in ("squared_error", "quantile"):
        notes.append(f"Each series is scaled and its wild values are clipped, in place of loss={loss!r}.")
    return notes
