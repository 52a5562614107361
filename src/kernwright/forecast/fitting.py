"""Fitting series: their history becomes forecasts with known outcomes, which go through the one fit."""

import math
from dataclasses import replace
from math import nan
from numbers import Integral
from typing import Any

import numpy as np
import torch

from kernwright.data.columns.frames import as_frame, as_pandas
from kernwright.data.columns.options import select, select_one
from kernwright.data.columns.schema import Schema
from kernwright.data.rows.data import Data
from kernwright.data.rows.outcomes import Targets
from kernwright.data.rows.table import TrainingTable
from kernwright.data.series.calendar import season_in
from kernwright.data.series.history import History
from kernwright.data.series.panel import Lessons, Panel, stacked
from kernwright.data.series.past import NAIVE_COLUMN, Moments
from kernwright.errors import InputError
from kernwright.fit import advice
from kernwright.fit.assembly import assemble, fit_rows
from kernwright.fit.search import TimeLimit
from kernwright.fit.settings import Settings
from kernwright.losses import loss_for
from kernwright.model import Fold, Model
from kernwright.model.ledger import FUSED, NAIVE, Entry

SMOOTHING = "smoothing"

_ROWS = 4_000
_MOST_TURNS = 4  # How often one value may be a target, each time from another origin.
_FOLDS = 3
_SCORED = 0.35  # The share of the origins that are held out.
_OLDEST = 0.1  # The oldest value's chance to be a target, beside the newest's, when there are too many.
_LONGEST_HORIZON = 10_000
_FEWEST_PERIODS = 4
_UNSUITED = {"gap": 0, "exposure": None, "keep_rows": True, "fusion": "machines"}  # Each must stay as this.
_OTHER_MEASURE = (
    "behind its members in the target's units, where the largest series decide; the weights count all alike"
)


def fit_forecasts(X: Any, targets: Targets, sample_weight: Any, groups: Any, settings: Settings) -> Model:
    """The model for an estimator that has `series` or `horizon`."""
    X, limit = as_pandas(X), TimeLimit(settings.time_limit or math.inf)
    _check(settings, targets, groups)
    names = as_frame(X).names
    keys = sorted(select(names, settings.series, "series"), key=names.index)
    if select_one(names, settings.time, "time") in keys:
        raise InputError("The time column cannot also be in series.")
    categorical = [*keys, *select(names, settings.categorical, "categorical")]
    source = replace(settings, categorical=categorical).read(X, targets, sample_weight, None)
    y = np.full(len(targets.values), np.nan)
    y[source.positions] = source.data.y[:, 0].numpy()
    assert source.data.times is not None
    history = History.empty(source.schema, keys, source.data.times.numpy()).with_rows(X, y)
    seasons = _seasons(history)
    panel = Panel.of(history, targets.names[0], int(settings.horizon or seasons[0]), seasons)

    reach = min(panel.horizon, max(1, (history.places.shape[1] - 1) // 3))
    rows, asked = _lessons(history, panel.horizon, source.data.task.seed)
    moments = history.moments(history.series[rows], history.period[rows], asked)
    folds = _folds(moments, asked, reach, settings)
    anchors, columns = panel.columns(history.x[rows], moments)
    lessons, schema = Lessons(moments, anchors, history.y[rows]), panel.schema_for(columns)
    given = _places(source, history, X)[rows]
    data = _posed(source, given, panel, schema, stacked(columns, schema), lessons)
    fit = fit_rows(data, folds, settings, limit)

    table = TrainingTable(schema, targets, data, source.positions[given], source.labels[given], [], [])
    notes = (*source.notes, *_notes(panel, lessons, folds, len(source.data), settings), *fit.notes)
    model, order = assemble(table, data, fit, notes, ()), fit.order.numpy()
    panel = replace(panel, lessons=Lessons(moments.take(order), anchors.take(order), lessons.actual[order]))
    model = replace(model, panel=panel, provenance=model.provenance | {"rows": len(history.y)})
    ledger = _against_naive(model)
    short = f"The history is too short to score more than {reach:,} of the {panel.horizon:,} steps ahead."
    warnings = (*model.warnings, *advice.on_naive(ledger), *([short] if reach < panel.horizon else []))
    return replace(model, ledger=ledger, warnings=warnings)


def _check(settings: Settings, targets: Targets, groups: Any) -> None:
    if settings.time is None:
        raise InputError("series and horizon need a time column. Name one with time= (--time).")
    horizon = settings.horizon
    if horizon is not None and not (isinstance(horizon, Integral) and 1 <= int(horizon) <= _LONGEST_HORIZON):
        raise InputError(
            f"horizon must be a whole number of periods, from 1 to {_LONGEST_HORIZON:,}, not {horizon!r}."
        )
    if len(targets.names) > 1:
        raise InputError(
            "series and horizon take one target. Stack the targets in one column, as more series."
        )
    unsuited = [
        f"{name}={getattr(settings, name)!r}"
        for name, plain in _UNSUITED.items()
        if getattr(settings, name) != plain
    ]
    if unsuited := unsuited + ["groups"] * (groups is not None):
        raise InputError(f"A model with series or horizon cannot take {unsuited[0]}. Leave it out.")


def _seasons(history: History) -> tuple[int, ...]:
    """Those of the calendar that the history has passed through; for plain numbers, the one that it shows."""
    length = history.places.shape[1]
    if length < _FEWEST_PERIODS:
        raise InputError(f"A forecast needs at least {_FEWEST_PERIODS} periods of history, not {length}.")
    if not history.calendar.dates:
        return (season_in(history.values[:500, : round(0.8 * length)]),)
    found = tuple(season for season in history.calendar.seasons() if season <= length)
    # With enough weeks of hours, each hour of the week has a place of its own.
    return found[-1:] if history.calendar.step < 1 and found and length >= 8 * found[-1] else found or (1,)


def _lessons(history: History, horizon: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows of the history to forecast, and an origin for each. Only where values are known decides this."""
    rng, ordered = np.random.default_rng(seed), history.places[history.places >= 0]
    rows = ordered[1:][np.diff(history.series[ordered]) == 0]  # A series' first value has no past.
    if len(rows) > _ROWS:
        chance = _OLDEST ** (1 - history.period[rows] / history.period.max())
        rows = np.sort(rng.choice(rows, _ROWS, replace=False, p=chance / chance.sum()))
    turns = int(np.clip(_ROWS // max(1, len(rows)), 1, min(horizon, _MOST_TURNS)))
    ahead = (
        1 + (rng.integers(horizon, size=len(rows))[:, None] + np.arange(turns) * horizon // turns) % horizon
    )
    rows = np.repeat(rows, turns)
    asked = history.period[rows] - ahead.ravel()
    # Where the series had not begun by then, a nearer origin is drawn.
    first = (history.places >= 0).argmax(1)[history.series[rows]]
    asked = np.where(asked < first, rng.integers(first, history.period[rows]), asked)
    once = np.unique(np.c_[rows, asked], axis=0)
    return once[:, 0], once[:, 1]


def _folds(moments: Moments, asked: np.ndarray, reach: int, settings: Settings) -> list[Fold]:
    """Runs of origins. Each is forecast by machines that know no value after its first origin."""
    cv = settings.cv
    if not (cv == "auto" if isinstance(cv, str) else isinstance(cv, Integral) and int(cv) >= 2):
        raise InputError(
            "With series or horizon the folds are forward origins: cv must be 'auto' or their number."
        )
    count = (_FOLDS if cv == "auto" else int(cv)) if settings.refit else 1
    origins = np.unique(asked[asked + reach <= moments.period.max(initial=0)])
    runs = np.array_split(origins[-max(count, round(_SCORED * len(origins))) :], count)
    sides = ((moments.period <= run[0], np.isin(asked, run)) for run in runs if len(run))
    folds = [Fold(*(torch.from_numpy(np.flatnonzero(it)) for it in own)) for own in sides if own[0].sum() > 1]
    if not folds:
        raise InputError(
            "The series are too short to learn a forecast on early periods and score it on later ones."
        )
    return folds


def _places(source: TrainingTable, history: History, X: Any) -> np.ndarray:
    """Where each row of the history stands among the table's rows in use."""
    series, period = (own[source.positions] for own in history.locate(history.schema.encode(X)))
    places = np.empty(len(history.y), np.int64)
    places[history.places[series, period]] = np.arange(len(series))
    return places


def _posed(
    source: TrainingTable,
    given: np.ndarray,
    panel: Panel,
    schema: Schema,
    x: np.ndarray,
    lessons: Lessons,
) -> Data:
    """The lessons as rows. The errors of one period go together, so it is their group and their time."""
    own = source.data
    names = [feature.name for feature in schema.features]
    signs = dict(zip((feature.name for feature in own.features), own.task.monotone, strict=False))
    monotone = tuple(signs.get(name.removesuffix(" (change)"), 0) for name in names) if signs else ()
    task = replace(
        own.task,
        monotone=monotone,
        guesses=((SMOOTHING, None), (NAIVE, names.index(panel.column(NAIVE_COLUMN)))),
    )
    if loss_for(own).quantile is None:  # Scaling and clipping already do the other losses' work.
        task = replace(task, loss=None)
    periods, y = torch.from_numpy(lessons.moments.period), lessons.anchors.relative(lessons.actual)[:, None]
    weight = own.take(given).weight
    return Data(
        torch.from_numpy(x),
        torch.from_numpy(y),
        schema.features,
        None,
        weight,
        periods,
        periods.double(),
        task=task,
    )


def _against_naive(model: Model) -> tuple[Entry, ...]:
    """The ledger with the seasonal naive forecast as its baseline, and its errors in the target's units."""
    assert model.training and model.panel and model.panel.lessons
    held, lessons = model.training.held_out, model.panel.lessons
    anchors, weight = lessons.anchors.take(held.rows.numpy()), model.training.data.weights()[held.rows]
    found = {
        name: model.panel.restored(raw.numpy(), anchors)
        for name, raw in (held.members | {FUSED: held.raw}).items()
    }
    found[NAIVE], actual = anchors.naive, torch.from_numpy(lessons.actual)[held.rows, None]
    naive, query, ledger = (
        next(it for it in model.ledger if it.kernel == NAIVE),
        model.training.data.take(held.rows),
        [],
    )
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


def _notes(panel: Panel, lessons: Lessons, folds: list[Fold], given: int, settings: Settings) -> list[str]:
    history, unit, season = panel.history, panel.history.calendar.unit, panel.seasons[0]
    (count, length), known = history.places.shape, history.places >= 0
    gaps = int((panel.latest.origin + 1 - known.argmax(1) - known.sum(1)).sum())
    scored = lessons.moments.take(torch.cat([fold.query for fold in folds]).numpy())
    seasonal, repeats = f"a season of {season}" if season > 1 else "no season", given - len(history.y)
    notes = [
        f"The table has {count:,} series over {length:,} {unit}s, with {seasonal}. "
        f"The horizon is {panel.horizon:,}.",
        f"Query scores come from {len(scored):,} forecasts at {len(np.unique(scored.origin)):,} origins, "
        f"over {len(folds)} forward folds. No value after an origin had a part in its forecast.",
    ]
    if gaps:
        notes.append(f"{gaps:,} values are missing inside the series. Add rows for those that are 0.")
    if repeats:
        notes.append(f"Dropped {repeats:,} rows that repeat another's series, time and value.")
    if (loss := settings.loss) not in ("squared_error", "quantile"):
        notes.append(f"Each series is scaled and its wild values are clipped, in place of loss={loss!r}.")
    return notes
