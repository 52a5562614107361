"""Reading columns as values: inferring their types, and settling cells such as ``1,234`` and ``01/02/24``."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kernwright.data.names import quote
from kernwright.data.parsing.cells import Parsed, Style, Values, as_text, map_columns, tidy_values, unread
from kernwright.data.parsing.dates import from_local, parse_clock, parse_dates, parse_durations
from kernwright.data.parsing.numbers import FEW_VALUES, has_codes, parse_numbers, parse_plain_numbers
from kernwright.errors import InputError, warn

_SAMPLE = 200
_CONVENTIONS = {"number": {".", ","}, "date": {"day", "month"}}
_NOUNS = {"clock": "a time of day", "boolean": "true or false"}
_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "y": 1.0, "n": 0.0, "t": 1.0, "f": 0.0}
_TRUTH |= {"1": 1.0, "0": 0.0, "1.0": 1.0, "0.0": 0.0}


@dataclass(frozen=True)
class Context:
    """What is known beyond the cells. `place` names a row, counted from 0, as its file would."""

    place: Callable[[int], str] = lambda row: f"row {row + 1:,}"
    separator: str = ""
    decimal: str | None = None  # With `dayfirst`, the user's options for cells that read two ways.
    dayfirst: bool | None = None
    optional: Collection[str] = ()  # Columns that stay text rather than raise or warn.

    def convention(self, kind: str, proven: set[str]) -> str:
        """The one that the user asked for, or else the only one that the table has `proven`, if any."""
        chosen = {True: "day", False: "month", None: ""}[self.dayfirst] if kind == "date" else self.decimal
        possible = proven & _CONVENTIONS[kind]
        return chosen or (possible.pop() if len(possible) == 1 else "")


def read_values(
    columns: Mapping[str, Values], styles: Mapping[str, Style], context: Context
) -> dict[str, Parsed]:
    """Read columns of any type as numbers or dates; those that hold words are left out of the result.

    A column named in `styles` is read as that kind, and any other as whatever it looks like. A cell
    that reads two ways follows its own column, then the user's option, then the other columns, then
    the column's style in training. If none of them tells, it is refused.
    """
    found, texts = {}, {}
    for name, values in columns.items():
        parsed, style = _native(name, values), styles.get(name)
        kinds = (parsed and parsed.style.kind, style and style.kind)
        if parsed and (not style or kinds[0] == kinds[1] or set(kinds) == {"number", "boolean"}):
            found[name] = _in_unit_of(style, name, parsed)
        elif parsed and kinds == ("duration", "clock"):
            found[name] = Parsed(Style("clock"), parsed.values / 3600)
        else:
            texts[name] = as_text(name, values)

    def read(name: str) -> Parsed | None:
        style = styles.get(name)
        return _parse(texts[name], replace(style, convention="")) if style else _guess(texts[name])

    results = map_columns(read, texts, rows=max(map(len, texts.values()), default=0))
    drafts = {name: parsed for name, parsed in zip(texts, results, strict=True) if parsed is not None}
    proven = {convention for parsed in drafts.values() for convention in parsed.proven}
    for name, draft in drafts.items():
        cells, style = texts[name], styles.get(name)
        settled = draft.ambiguous is None or context.convention(draft.style.kind, proven)
        if name in context.optional and (len(draft.strays) or not settled):
            continue
        if draft.ambiguous is not None:
            convention = str(settled or _fallback_convention(name, cells, draft, style, context))
            draft = _parse(cells, replace(draft.style, convention=convention))
        found[name] = _in_unit_of(style, name, draft)
        if len(draft.strays):
            _report_strays(name, cells, draft, context)
    return found


def parse_booleans(cells: pa.Array) -> Parsed:
    """Read a column of true and false, yes and no, or 1 and 0."""
    cells = pc.ascii_lower(tidy_values(cells))
    which = pc.index_in(cells, pa.array(list(_TRUTH), pa.large_string())).fill_null(-1).to_numpy()
    values = np.array([*_TRUTH.values(), np.nan])[which]
    return Parsed(Style("boolean"), values, unread(cells, values))


def _native(name: str, values: Values) -> Parsed | None:
    """A column whose type already says what it holds; None for text and mixed objects."""
    dtype = values.dtype
    if isinstance(dtype, pd.StringDtype | pd.CategoricalDtype):
        return None
    if isinstance(dtype, pd.PeriodDtype):
        return _native(name, values.to_timestamp())
    if dtype.kind == "c":
        raise InputError(f"Complex data not supported: column {quote(name)}.")
    if dtype.kind in "fiub":
        # A float32 keeps its type, or a special code such as -99.9 would no longer equal it.
        wide = np.float32 if dtype == "Float32" else np.float64
        plain = values if isinstance(values, np.ndarray) else values.to_numpy(wide, na_value=np.nan)
        return Parsed(Style("boolean" if dtype.kind == "b" else "number"), plain)
    if dtype.kind == "M":
        index = pd.DatetimeIndex(values)
        if index.tz is None:
            return Parsed(Style("date", last_year=None), index.to_numpy().astype("M8[us]"))
        zone = pa.timestamp("us", index.tz).tz  # Arrow can name the zones of every library.
        style = Style("date", "UTC", zone="" if zone == "UTC" else zone, last_year=None)
        return Parsed(style, index.tz_convert(None).to_numpy().astype("M8[us]"))
    if dtype.kind == "m":
        return Parsed(Style("duration"), pd.TimedeltaIndex(values).total_seconds().to_numpy())
    held = pd.api.types.infer_dtype(values)
    if held in ("integer", "floating", "mixed-integer-float", "decimal", "boolean"):
        objects = np.asarray(values, dtype=object)
        plain = np.where(pd.isna(objects), np.nan, objects).astype(np.float64)
        return Parsed(Style("boolean" if held == "boolean" else "number"), plain)
    return _native(name, pd.to_timedelta(values).array) if held == "timedelta" else None


def _in_unit_of(style: Style | None, name: str, parsed: Parsed) -> Parsed:
    """Refuse numbers in another unit than in training. Times that lost their zone are put in its zone."""
    if style is None or (unit := parsed.style.unit) == style.unit:
        return parsed
    if style.kind == "date" and not np.isnat(parsed.values).all():
        has, had = ("has", "had none") if unit else ("has no", "had them")
        warn(
            f"Column {quote(name)} {has} time zones, but in training it {had}. "
            f"Times without a zone are taken as {style.zone or 'UTC'}."
        )
    elif unit and style.unit:
        raise InputError(
            f"Column {quote(name)} is in {quote(unit)}, but the model learned it in "
            f"{quote(style.unit)}. Convert it first."
        )
    return Parsed(style, from_local(parsed.values, style.zone)) if style.zone and not unit else parsed


def _parse(cells: pa.Array, style: Style) -> Parsed:
    if style.kind == "boolean":
        return parse_booleans(cells)
    parsers = {
        "number": parse_numbers,
        "date": parse_dates,
        "clock": parse_clock,
        "duration": parse_durations,
    }
    return parsers[style.kind](cells, style)


def _sample(cells: pa.Array) -> pa.Array:
    """Cells from all over the column."""
    return cells.take(np.arange(0, len(cells), len(cells) // _SAMPLE + 1))


def _guess(cells: pa.Array) -> Parsed | None:
    """Read a column as the first kind that most of a sample of it is. None means that it holds words."""
    if (plain := parse_plain_numbers(cells, Style("number"))) and np.isfinite(plain.values).any():
        return None if has_codes(cells, plain) else plain
    sample = tidy_values(_sample(cells)).drop_null()
    if len(sample) < _SAMPLE // 10:  # Nearly all cells are missing, so look for the others.
        sample = _sample(tidy_values(cells).drop_null())
    if not pc.match_substring_regex(sample, "[0-9]").true_count:
        words = set(pc.ascii_lower(sample).to_pylist())
        if words and words <= {"true", "false"} and not len((parsed := parse_booleans(cells)).strays):
            return parsed
        return None
    duration = Style("duration")
    for style in (Style("number"), Style("date", last_year=None), Style("clock"), duration):
        if len(_parse(sample, style).strays) <= 0.6 * len(sample):
            parsed = _parse(cells, style)
            if style.kind == "number" and has_codes(cells, parsed):
                return None
            if len(parsed.strays) and len(_parse(sample, duration).strays) < len(sample) / 2:
                # Beside 37:05, 13:05 is no time of day; beside 1h 30min, 2h is no plain number.
                parsed = min(parsed, _parse(cells, duration), key=lambda found: len(found.strays))
            if _strays_are_typos(cells, parsed):
                return parsed
    return None


def _strays_are_typos(cells: pa.Array, parsed: Parsed) -> bool:
    """Tell values with a few stray words from labels, some of which look like values (1, 2, 3+)."""
    strays = len(parsed.strays)
    if not strays:
        return True
    good = parsed.values[~np.isnan(parsed.values)]
    if strays <= max(1, 0.01 * len(good)):
        return len(good) > strays
    varied = len(np.unique(good[:10_000])) > min(FEW_VALUES, len(good) / 2)
    few_words = len(cells.take(parsed.strays).unique()) <= 3
    return varied and strays <= len(good) * (1 if few_words and len(good) > FEW_VALUES else 0.1)


def _fallback_convention(
    name: str, cells: pa.Array, parsed: Parsed, style: Style | None, context: Context
) -> str:
    """The convention where neither the user nor the table tells: as in training, or else a refusal."""
    assert parsed.ambiguous is not None
    cell = cells[parsed.ambiguous].as_py().strip()
    remembered = style.convention if style and not parsed.proven else ""
    where = f"Column {quote(name)}, {context.place(parsed.ambiguous)}: {quote(cell)}"
    # Spreadsheets separate by semicolons where the comma is the decimal mark.
    usual = {";": ",", ",": "."}.get(context.separator, "") if parsed.style.kind == "number" else ""
    if remembered and usual in ("", remembered):
        return remembered
    if parsed.style.kind == "date":
        raise InputError(
            f"{where} could have the day or the month first. "
            "Pass --dayfirst or --monthfirst (in Python, read_table's dayfirst=True or False)."
        )
    if "," not in cell and usual != "," and not parsed.proven:
        return "."
    raise InputError(
        f"{where} could have a decimal mark or a thousands mark. "
        "Pass --decimal . or --decimal , (in Python, read_table's decimal='.' or ',')."
    )


def _report_strays(name: str, cells: pa.Array, parsed: Parsed, context: Context) -> None:
    rows = parsed.strays.tolist()
    examples = ", ".join(f"{quote(cells[row].as_py(), 30)} on {context.place(row)}" for row in rows[:3])
    rest = f" and {len(rows) - 3:,} more" if len(rows) > 3 else ""
    kind, unit = parsed.style.kind, parsed.style.unit
    noun = _NOUNS.get(kind, f"a {kind}") + (f" in {unit}" if unit and kind == "number" else "")
    message = f"Column {quote(name)} should hold {noun}, but has {examples}{rest}."
    if np.isnan(parsed.values).all():
        raise InputError(f"{message} Correct it, or leave the cell empty.")
    warn(f"{message} Taken as missing.")
