"""The schema in ONNX: one input for each column, and the features that they give."""

from functools import cache

import numpy as np
import torch
from onnx import ValueInfoProto, helper
from torch import Tensor

from kernwright.data.columns.kinds import CategoryColumn, Column, DateColumn, NumberColumn, cycle
from kernwright.data.columns.levels import UNSEEN, LevelIndex
from kernwright.data.columns.payloads import NOTHING
from kernwright.data.columns.texts import SpelledColumn
from kernwright.data.names import quote
from kernwright.data.parsing.cells import MISSING_WORDS
from kernwright.data.parsing.dates import to_local
from kernwright.errors import InputError
from kernwright.export.graph import DOUBLE, INT64, STRING, Graph, Value
from kernwright.export.tracing import traced, value_of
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


def inputs_of(model: Model) -> list[ValueInfoProto]:
    """The columns that a prediction needs, in the table's order."""
    inputs = []
    for column in model.schema.needed:
        kind = STRING if is_text(column) else DOUBLE
        inputs.append(helper.make_tensor_value_info(column.name, kind, ["rows"], _meaning(column)))
    return inputs


def is_text(column: Column) -> bool:
    """Whether the graph takes the column as strings, and not as float64."""
    return isinstance(column, CategoryColumn) and any(isinstance(label, str) for label in column.labels)


def encode(graph: Graph, model: Model) -> Tensor:
    """`Schema.encode` of the inputs, (n, d)."""
    if model.encoder.text is not None:
        raise InputError(
            "A model that reads free text cannot be exported to ONNX. Fit again with it in ignore."
        )
    features = [part for column in model.schema.used for part in _features(column, Value(graph, column.name))]
    return torch.stack(features, 1)


def _meaning(column: Column) -> str:
    if not column.name:
        raise InputError(
            "A column has an empty name, which an ONNX input cannot have. Name it and fit again."
        )
    if isinstance(column, CategoryColumn):
        return "a category's " + ("label; empty if missing" if is_text(column) else "number; NaN if missing")
    if isinstance(column, NumberColumn | DateColumn) or column.kind == "exposure":
        return _UNITS.get(column.kind, "a number") + "; NaN if missing"
    raise InputError(
        f"The {column.kind} column {quote(column.name)} cannot be exported to ONNX. "
        "Fit again with it in ignore, or in categorical."
    )


def _features(column: Column, given: Value) -> list[Tensor]:
    if isinstance(column, CategoryColumn):
        codes = _codes(column, given)
        features = [torch.where(codes > (UNSEEN if column.ordered else _GAP), codes, torch.nan)]
        if isinstance(column, SpelledColumn):
            keys = given.graph.texts[column.name] = column.encode(np.array(column.labels, object))[1]
            features.append(torch.from_numpy(np.r_[np.nan, NOTHING, keys])[(codes - _GAP).long()])
        return features
    cells: Tensor = traced(given)
    if isinstance(column, DateColumn):
        flags = [(cells / _DAY).floor() == day for day in column.placeholders]
        cells = _blanked(cells, flags)
        local = _local(cells.nan_to_num(), column.zone)
        cycles = (torch.where(cells.isnan(), cells, _cycle(part, local)) for part in column.cycles)
        return [cells / _DAY, *cycles, *flags]
    assert isinstance(column, NumberColumn)
    flags = [cells == code for code in column.special]
    return [_blanked(cells, flags), *flags, cells.isnan()] if flags else [cells]


def _blanked(cells: Tensor, flags: list[Tensor]) -> Tensor:
    return torch.where(torch.stack(flags).sum(0) > 0, torch.nan, cells) if flags else cells


def _codes(column: CategoryColumn, cells: Value) -> Tensor:
    """Each cell's level, UNSEEN, or _GAP."""
    if not is_text(column):
        codes = cells.look_up(np.array(column.labels, np.float64), range(len(column.labels)), int(UNSEEN))
        return torch.where(traced(cells).isnan(), _GAP, traced(codes))
    # ONNX cannot fold a string as `predict` does, so the usual other spellings are listed.
    texts = [*map(str, column.labels), *sorted(MISSING_WORDS), "NaN", "NaT"]
    cased = [
        form for text in texts for form in (text, text.lower(), text.upper(), text.title(), text.capitalize())
    ]
    spellings = list(dict.fromkeys(form for text in cased for form in (text, f" {text}", f"{text} ")))
    index = LevelIndex(column.labels)
    found = np.nan_to_num([index.code(spelling) for spelling in spellings], nan=_GAP).astype(int).tolist()
    return traced(cells.look_up(np.array(spellings, object), found, int(UNSEEN)))


def _local(seconds: Tensor, zone: str) -> Tensor:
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
    return seconds + (seconds[:, None] > torch.from_numpy(starts)).double() @ torch.from_numpy(steps[kept])


def _cycle(part: str, seconds: Tensor) -> Tensor:
    """`data.columns.kinds.cycle`."""
    days = (seconds / _DAY).floor()
    if part == "hour":
        return (seconds - days * _DAY) / 3600
    if part == "weekday":
        return (days + 3) % 7
    if part == "day of month":
        calendar = value_of(days).graph.constant(_days_of_month())
        return traced(calendar.take(value_of(days).to(INT64).then("Mod", _ERA), 0).to())
    angle = days * (2 * np.pi / _YEAR)
    return angle.sin() if part == "year sin" else angle.cos()


@cache
def _days_of_month() -> np.ndarray:
    return cycle("day of month", np.arange(_ERA).astype("M8[D]").astype("M8[us]")).astype(np.uint8)
