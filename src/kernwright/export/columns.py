"""The schema in ONNX: one input for each column, and the features that they give."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from onnx import numpy_helper
from torch import Tensor

from kernwright.data.columns.kinds import CategoryColumn, Column, DateColumn, NumberColumn, cycle
from kernwright.data.columns.levels import UNSEEN, LevelIndex
from kernwright.data.columns.payloads import NOTHING
from kernwright.data.columns.texts import SpelledColumn
from kernwright.data.names import quote
from kernwright.data.parsing.cells import MISSING_WORDS
from kernwright.data.parsing.dates import to_local
from kernwright.errors import InputError
from kernwright.export.graph import DOUBLE, INT64, ML, STRING, Graph, Value
from kernwright.export.tracing import traced
from kernwright.model import Model

_GAP = -2
_DAY = 86_400.0
_YEAR = 365.2425
_ERA = 146_097  # Days after which the calendar repeats.
_UNITS = {
    "boolean": "1 for true and 0 for false",
    "date": "seconds since 1970-01-01 UTC",
    "duration": "seconds",
    "clock": "hours since midnight",
    "exposure": "the exposure, above 0",
}


@dataclass(frozen=True)
class Input:
    """A column as the graph takes it, (n,)."""

    name: str
    kind: int
    meaning: str


def inputs_of(model: Model) -> list[Input]:
    """The columns that a prediction needs, in the table's order."""
    return [_input(column) for column in model.schema.needed]


def _input(column: Column) -> Input:
    if not column.name:
        raise InputError(
            "A column has an empty name, which an ONNX input cannot have. Name it and fit again."
        )
    if isinstance(column, CategoryColumn):
        if any(isinstance(label, str) for label in column.labels):
            return Input(column.name, STRING, "a category's label; empty if missing")
        return Input(column.name, DOUBLE, "a category's number; NaN if missing")
    if isinstance(column, NumberColumn | DateColumn) or column.kind == "exposure":
        return Input(column.name, DOUBLE, _UNITS.get(column.kind, "a number") + "; NaN if missing")
    raise InputError(
        f"The {column.kind} column {quote(column.name)} cannot be exported to ONNX. "
        "Fit again with it in ignore, or in categorical."
    )


def encode(graph: Graph, model: Model) -> Tensor:
    """`Schema.encode` of the inputs, (n, d)."""
    if model.encoder.text is not None:
        raise InputError(
            "A model that reads free text cannot be exported to ONNX. Fit again with it in ignore."
        )
    features = [part for column in model.schema.used for part in _features(column, Value(graph, column.name))]
    return traced(graph.join([feature.with_axis() for feature in features]), len(features))


def _features(column: Column, cells: Value) -> list[Value]:
    graph = cells.graph
    if isinstance(column, CategoryColumn):
        codes = _codes(column, cells)
        known = codes > (UNSEEN if column.ordered else float(_GAP))
        features = [graph("Where", known, codes, np.nan)]
        if isinstance(column, SpelledColumn):
            keys = graph.texts[column.name] = column.encode(np.array(column.labels, object))[1]
            features.append(
                graph.constant(np.r_[np.nan, NOTHING, keys]).take((codes - float(_GAP)).to(INT64), 0)
            )
        return features
    if isinstance(column, DateColumn):
        flags = [(cells / _DAY).then("Floor").then("Equal", float(day)).to() for day in column.placeholders]
        cells = graph("Where", graph("Sum", *flags) > 0.0, np.nan, cells) if flags else cells
        local = _local(cells.filled(0.0), column.zone)
        cycles = (graph("Where", cells.gaps(), cells, _cycle(part, local)) for part in column.cycles)
        return [cells / _DAY, *cycles, *flags]
    assert isinstance(column, NumberColumn)
    flags = [cells.then("Equal", float(code)).to() for code in column.special]
    if not flags:
        return [cells]
    return [graph("Where", graph("Sum", *flags) > 0.0, np.nan, cells), *flags, cells.gaps().to()]


def _codes(column: CategoryColumn, cells: Value) -> Value:
    """Each cell's level, UNSEEN, or _GAP."""
    if _input(column).kind == DOUBLE:
        keys = numpy_helper.from_array(np.array(column.labels, np.float64))
        codes = cells.then(
            "LabelEncoder", domain=ML, keys_tensor=keys, values_int64s=range(len(column.labels))
        )
        return cells.graph("Where", cells.gaps(), float(_GAP), codes.to())
    # ONNX cannot fold a string as `predict` does, so the usual other spellings are listed.
    texts = [*map(str, column.labels), *sorted(MISSING_WORDS), "NaN", "NaT"]
    cased = [
        form for text in texts for form in (text, text.lower(), text.upper(), text.title(), text.capitalize())
    ]
    spellings = list(dict.fromkeys(form for text in cased for form in (text, f" {text}", f"{text} ")))
    index = LevelIndex(column.labels)
    found = np.nan_to_num([index.code(spelling) for spelling in spellings], nan=_GAP).astype(int).tolist()
    return cells.then("LabelEncoder", domain=ML, keys_strings=spellings, values_int64s=found).to()


def _local(seconds: Value, zone: str) -> Value:
    """`to_local`, by the zone's changes of offset from 1900 to 2100."""
    if not zone:
        return seconds

    def offsets(times: np.ndarray) -> np.ndarray:
        return (to_local(times, zone) - times) / np.timedelta64(1, "s")

    days = np.arange("1900", "2100", dtype="M8[D]").astype("M8[s]")
    changing = np.r_[0, np.flatnonzero(np.diff(offsets(days)))]
    times = np.unique(days[changing, None] + np.arange(97) * np.timedelta64(15, "m"))
    steps = np.diff(offsets(times), prepend=0.0)
    kept = np.r_[True, steps[1:] != 0]
    starts = np.r_[-np.inf, times[1:].astype(np.float64) - 1e-3][kept]
    return seconds + ((seconds.with_axis() > starts).to() * steps[kept]).sum()


def _cycle(part: str, seconds: Value) -> Value:
    """`data.columns.kinds.cycle`."""
    days = (seconds / _DAY).then("Floor")
    if part == "hour":
        return (seconds - days * _DAY) / 3600.0
    if part == "weekday":
        return (days.to(INT64) + 3).then("Mod", 7).to()
    if part == "day of month":
        return seconds.graph.constant(_days_of_month()).take(days.to(INT64).then("Mod", _ERA), 0).to()
    angle = days * (2 * np.pi / _YEAR)
    return (angle if part == "year sin" else angle + np.pi / 2).then("Sin")  # Runtimes lack Cos in float64.


@cache
def _days_of_month() -> np.ndarray:
    return cycle("day of month", np.arange(_ERA).astype("M8[D]").astype("M8[us]")).astype(np.uint8)
