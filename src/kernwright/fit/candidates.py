"""Columns that may name a repeating entity, such as a patient, or order the rows in time.

No label is looked at here. `structure.py` tests whether a candidate matters.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from kernwright.data.names import listing, quote
from kernwright.data.rows.data import Data

_ID = re.compile(
    r"\b(id|uuid|no|nr|num|number|subject|subj|patient|person|participant|respondent|individual|customer|client|"
    r"user|account|household|student|employee|firm|animal|machine|device|batch|specimen)$|^id\b"
)
# Columns whose values are kinds of row, or times. New rows will repeat them, so they are no entity.
_KIND = re.compile(
    r"\b(type|kind|class|category|region|zone|area|grade|level|colou?r|zip|zipcode|postcode|"
    r"date|year|month|week|day|hour)\b"
)
# The fewest entities: if the name says that it is an id, if their rows stand together, and otherwise.
_FEWEST_NAMED, _FEWEST_IN_RUNS, _FEWEST = 5, 10, 30
_REPEATED = 0.4  # The least share of the rows whose entity has another row.
_CONSTANT = 0.95  # The share of an entity's pairs of rows that agree in one of its attributes.
_MOST_TRIED = 60  # Columns.
_COMPARED_ROWS = 20_000

_CALENDAR = re.compile(r"\b(year|yr|date|day|week|month|quarter|period|time|timestamp|season|wave|t)\b")
# A date that describes a row's subject, and not when the row was recorded.
_DESCRIBES = re.compile(
    r"birth|\b(dob|born|built|blt|remod\w*|renovated|founded|hired?|expir\w*|age|model)\b"
)
_ALWAYS = ("year", "yr", "date", "timestamp")  # Times, whatever their numbers.
_FEWEST_TIMES = 4
# Whole numbers as people write dates: a year, a year and a month, a whole date, and Unix seconds.
_SPELLINGS = ((1800, 2100), (180001, 210012), (18000101, 21001231), (3e8, 4e9))


@dataclass(frozen=True)
class Entities:
    """One way to divide the rows among entities."""

    name: str  # What a row of an unknown one is called, such as "new values of 'patient'".
    codes: np.ndarray  # (n,)
    keys: tuple[int, ...]  # The features by which a row's entity is known. Empty if there are none.
    named: bool = False  # Whether a column's name says that it is an id.
    copies: bool = False  # Whether each is one row and its copies.


def words_of_name(name: str) -> str:
    """A column's name as words in lower case."""
    return " ".join(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def codes_of(*columns: np.ndarray) -> np.ndarray:
    """A code for each row, shared by the rows that agree in all the columns."""
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        codes = pd.factorize(codes * len(codes) + pd.factorize(column, use_na_sentinel=False)[0])[0]
    return codes


def entity_candidates(data: Data, ignored: dict[str, np.ndarray]) -> Iterator[Entities]:
    """The likeliest first: ids, other columns that are laid out like one, and then constant attributes."""
    x, features = data.x.numpy(), data.features
    own = [j for j, it in enumerate(features) if it.role == "value" or it.unit == "days"]
    columns = {j: codes for j in own[: 50 * _MOST_TRIED] if _repeats(codes := codes_of(x[:, j]), 2)}
    columns = dict(sorted(columns.items(), key=lambda pair: -pair[1].max())[:_MOST_TRIED])
    named: list[tuple[str, np.ndarray, int | None]]
    named = [(features[j].column, _apart(x[:, j]), j) for j in columns if not features[j].unit]
    named += [(name, _apart(values), None) for name, values in ignored.items()]
    for name, codes, j in sorted(named, key=lambda each: not _ID.search(words_of_name(each[0]))):
        words, levels = words_of_name(name), j is None or features[j].levels > 0
        is_id, in_runs = bool(_ID.search(words)), _in_runs(codes)
        fewest = _FEWEST_NAMED if is_id else _FEWEST_IN_RUNS if in_runs else _FEWEST
        if (
            not (is_id or in_runs or levels)
            or (_KIND.search(words) and not is_id)
            or not _repeats(codes, fewest)
        ):
            continue
        attributes = tuple(k for k in columns if k != j and _is_attribute(columns[k], codes))
        small = levels and codes.max() > len(codes) / 8
        if (is_id and levels) or in_runs or small or _is_balanced(codes) or len(attributes) > 1 - is_id:
            keys = (j,) if j is not None else attributes if _identify(columns, attributes, codes) else ()
            yield Entities(f"new values of {quote(name)}", codes, keys, is_id)
    traits = _attributes(columns, x)
    if traits and not _KIND.search(words_of_name(features[traits[0]].column)):
        names = listing([features[j].column for j in traits], 3)
        yield Entities(f"new entities, as told by {names}", codes_of(*x[:, traits].T), traits)


def _apart(values: np.ndarray) -> np.ndarray:
    """Codes in which a row without a value is an entity of its own."""
    codes = pd.factorize(values)[0]
    return pd.factorize(np.where(codes < 0, len(codes) + np.arange(len(codes)), codes))[0]


def _repeats(codes: np.ndarray, fewest: int) -> bool:
    sizes = np.bincount(codes)
    most = sizes.max() / len(codes) <= 0.25 or fewest == 2
    return (sizes > 1).sum() >= fewest and sizes[sizes > 1].sum() >= _REPEATED * len(codes) and most


def _pairs(codes: np.ndarray) -> float:
    sizes = np.bincount(codes)
    return float(sizes @ (sizes - 1)) / 2


def _agreement(column: np.ndarray, codes: np.ndarray) -> tuple[float, float]:
    """The share of the pairs of rows that agree in a column: among those of one code, and among all."""
    step = 1 + len(codes) // _COMPARED_ROWS
    some, spaced = codes % step == 0, column[::step]  # A large table is sampled, by whole entities.
    within = _pairs(codes_of(codes[some], column[some])) / max(1, _pairs(codes[some]))
    return within, _pairs(spaced) / math.comb(len(spaced), 2)


def _is_attribute(column: np.ndarray, codes: np.ndarray) -> bool:
    within, overall = _agreement(column, codes)
    return within - overall >= _CONSTANT * (1 - overall) and overall < 0.9


def _identify(columns: dict[int, np.ndarray], keys: tuple[int, ...], codes: np.ndarray) -> bool:
    return bool(keys) and codes_of(*(columns[j] for j in keys)).max() >= 0.8 * codes.max()


def _in_runs(codes: np.ndarray) -> bool:
    """Whether each entity's rows stand together."""
    return bool(np.count_nonzero(np.diff(codes)) <= 1.2 * codes.max())


def _is_balanced(codes: np.ndarray) -> bool:
    """Whether the entities' sizes differ less than chance would make them, as in a panel."""
    sizes = np.bincount(codes)
    return bool(sizes.var() < 0.4 * sizes.mean())


def _attributes(columns: dict[int, np.ndarray], x: np.ndarray) -> tuple[int, ...]:
    """Columns that repeat together far beyond chance, or one of real numbers that should not repeat.

    Starting from a column of many values, each column that agrees within its groups divides them further.
    """
    for first in list(columns)[:3]:
        codes, used = columns[first], 1
        for column in columns.values():
            within, overall = _agreement(column, codes)
            if max(0.15, 5 * overall) <= within < _CONSTANT and _is_regular(finer := codes_of(codes, column)):
                codes, used = finer, used + 1
        if not _is_regular(codes):
            continue
        keys = tuple(j for j in columns if _is_attribute(columns[j], codes))
        values = np.unique(x[:, first][~np.isnan(x[:, first])])
        continuous = len(values) > 1 and np.median(np.diff(values)) > 10 * np.diff(values).min()
        # A column that rises and falls with the first is only another unit for it.
        others = [j for j in keys if not abs(np.corrcoef(*np.nan_to_num(x[:, [first, j]]).T)[0, 1]) > 0.95]
        telling = continuous or len(others) >= max(2, used) - (used == 2)
        if telling and _agreement(codes_of(*x.T), codes)[0] <= 0.8:  # With more, they would be copies.
            return keys
    return ()


def _is_regular(codes: np.ndarray) -> bool:
    """Whether there are many groups, most rows have company, and no few groups hold most of the pairs."""
    sizes = np.bincount(codes)
    even = sizes @ sizes / len(codes) <= 3 * sizes.mean()
    return (
        len(sizes) >= max(_FEWEST, len(codes) ** 0.5) and even and sizes[sizes > 1].sum() >= 0.7 * len(codes)
    )


def time_candidates(data: Data) -> list[int]:
    """The features that could be the time of a row. One by which the table is sorted comes first."""
    found = []
    for j, feature in enumerate(data.features):
        words = words_of_name(feature.column)
        if feature.levels or feature.role not in ("value", "trend") or _DESCRIBES.search(words):
            continue
        values, named = data.x[:, j].numpy(), bool(_CALENDAR.search(words))
        if not (named or feature.unit or values[0] >= _SPELLINGS[0][0]) or np.isnan(values).any():
            continue
        steps, distinct = np.diff(values), pd.unique(values)
        ordered = bool((steps >= 0).all() or (steps <= 0).all())
        spelled = any(low <= values.min() and values.max() <= high for low, high in _SPELLINGS)
        counts = (
            len(distinct) > len(values) / 2 and np.ptp(values) < 3 * len(distinct) and not (values % 1).any()
        )
        dated = (
            feature.unit
            or (named and (spelled or ordered or counts or words in _ALWAYS))
            or (spelled and (ordered or _are_days(distinct)))
        )
        if dated and len(distinct) >= _FEWEST_TIMES:
            found.append((not ordered, -len(distinct), j))
    return [j for *_, j in sorted(found)]


def _are_days(values: np.ndarray) -> bool:
    """Whether they are dates written as 20240131."""
    whole = values.min() > 1e7 and not (values % 1).any()
    return whole and not pd.to_datetime(values.astype(np.int64), format="%Y%m%d", errors="coerce").hasnans
