"""Slice analysis: the segments of held-out rows on which the model did worst."""

from collections.abc import Iterator

import numpy as np

from kernwright.data.columns.kinds import Column
from kernwright.report.formats import BLANK, cells
from kernwright.report.outcomes import Outcomes, equal_parts
from kernwright.report.privacy import blurred

_SHOWN = 6
_MOST_ROWS = 20_000, 4_000  # The second is for survival, whose error compares every pair of rows.
_MOST_COLUMNS = 100
_LEAST_ROWS = 20
_SAME = 0.7


class Segment:
    """Held-out rows with one level of a column, one fifth of its range, or no value in it."""

    def __init__(self, held: Outcomes, column: str, condition: str, rows: np.ndarray) -> None:
        self.column = column
        self.condition = condition
        self.rows = rows  # Positions among the held-out rows.
        self.error = held.error(rows)
        # Scaled by √n, as in a z-score, or the smallest segments would always lead.
        self.excess = np.nan_to_num((self.error - held.overall) * len(rows) ** 0.5)


def weakest_segments(held: Outcomes, columns: list[str], *, rows: bool) -> list[Segment]:
    """The worst segment of each of the worst few `columns`, which come most important first."""
    sample = held.sample(_MOST_ROWS[held.task == "survival"])
    least = max(_LEAST_ROWS, len(sample) // 50)
    fitted = {column.name: column for column in held.model.schema.fitted}
    starts = {feature.column: j for j, feature in reversed(list(enumerate(held.model.schema.features)))}
    found = []
    for name in [name for name in columns if name in starts][:_MOST_COLUMNS]:
        block = held.data.x.numpy()[sample, starts[name] : starts[name] + len(fitted[name].features())]
        parts = _parts(fitted[name], block, least, exact=rows)
        segments = [Segment(held, name, words, sample[part]) for words, part in parts if len(part) >= least]
        if len(segments) > 1:
            found.append(max(segments, key=lambda segment: segment.excess))
    worst: list[Segment] = []
    for segment in sorted((it for it in found if it.excess > 0), key=lambda it: -it.excess):
        # Correlated columns find the same rows, so show only one.
        if len(worst) < _SHOWN and all(np.isin(segment.rows, other.rows).mean() < _SAME for other in worst):
            worst.append(segment)
    return sorted(worst, key=lambda segment: -segment.error)


def _parts(column: Column, block: np.ndarray, least: int, *, exact: bool) -> Iterator[tuple[str, np.ndarray]]:
    """Each segment of a column's features (q, f), in words and as positions."""
    feature, values = column.features()[0], block[:, 0]
    known = np.flatnonzero(~np.isnan(values))

    def shown(rows: list[int]) -> list[str]:
        own = block[rows]
        if not exact and not feature.levels:
            own[:, 0] = [value if np.isnan(value) else blurred(value, values) for value in own[:, 0]]
        return [f"{n:.0f} words" for n in own[:, 0]] if feature.role == "text" else cells(column.decode(own))

    flags = [k for k, each in enumerate(column.features()) if each.role == "special"]
    for part in [np.flatnonzero(block[:, k]) for k in flags] or [np.flatnonzero(np.isnan(values))]:
        if len(part):
            [value] = [BLANK] if feature.role == "text" else shown([part[0]])
            yield "is missing" if value == BLANK else f"is {value}", part
    levels, sizes = np.unique(values[known], return_counts=True)
    if feature.levels or len(levels) <= 5:
        parts = [np.flatnonzero(values == level) for level in levels[sizes >= least]]
        yield from zip((f"is {value}" for value in shown([part[0] for part in parts])), parts, strict=True)
        return
    parts = [known[part] for part in equal_parts(values[known], 5, least)]
    ends = shown([row for part in parts for row in part[[0, -1]]])
    for k, (part, low, high) in enumerate(zip(parts, ends[::2], ends[1::2], strict=True)):
        # The ends stay open: an extreme is one row's own value.
        span = f"up to {high}" if k == 0 else f"{low} and up" if k == len(parts) - 1 else f"{low} to {high}"
        yield f"is {low}" if low == high else span, part
