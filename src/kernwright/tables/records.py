"""Reading the formats that name and type their own fields: Parquet and JSON Lines."""

import json
import re
from collections.abc import Iterator
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from kernwright.errors import InputError
from kernwright.tables.layout import Page, check_width, unique_names
from kernwright.tables.limits import MAX_UNPACKED_BYTES

PARQUET_MAGIC = b"PAR1"
JSON_START = re.compile(r'\s*(\[\s*)?\{\s*["}]')
_BLANKS = re.compile(r"\s*")


def read_parquet(data: bytes) -> Page:
    """Read a Parquet file. A named pandas index becomes a column."""
    try:
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(data))
        about = file.metadata
        check_width(about.num_columns)
        stored = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
        if max(stored, about.num_rows * about.num_columns * 4) > MAX_UNPACKED_BYTES:
            raise InputError(f"It unpacks to more than the limit of {MAX_UNPACKED_BYTES // 10**6:,} MB.")
        frame = file.read().to_pandas()
    except (pa.ArrowException, OSError, UnicodeDecodeError, json.JSONDecodeError) as error:
        raise InputError(f"The Parquet file is damaged or cut short ({error}).") from error
    named_index = any(name is not None and name not in frame.columns for name in frame.index.names)
    frame = frame.reset_index(drop=not named_index)
    frame.columns = pd.Index(unique_names([str(name) for name in frame.columns]))
    return Page(frame, lambda row: f"row {row + 1}")


def read_json(text: str) -> Page:
    """Read a JSON object per row, one after another or in an array. Nested keys are joined by dots."""
    rows: list[dict[str, Any]] = []
    names: dict[str, None] = {}
    for value in _values(text):
        for record in value if isinstance(value, list) else [value]:
            if not isinstance(record, dict):
                raise InputError(f"Record {len(rows) + 1} is not a JSON object of column names and values.")
            rows.append(dict(_flatten(record)))
            names |= dict.fromkeys(rows[-1])
            check_width(len(names))
    frame = pd.DataFrame(rows, columns=list(names), dtype=object).infer_objects()
    return Page(frame, lambda row: f"record {row + 1}")


def _values(text: str) -> Iterator[Any]:
    decoder, position = json.JSONDecoder(), 0
    while (blanks := _BLANKS.match(text, position)) and blanks.end() < len(text):
        try:
            value, position = decoder.raw_decode(text, blanks.end())
        except json.JSONDecodeError as error:
            raise InputError(f"Line {error.lineno} is not valid JSON: {error.msg}.") from error
        except (RecursionError, ValueError) as error:
            raise InputError("Its JSON is nested too deeply, or has a number too long to read.") from error
        yield value


def _flatten(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, json.dumps(value, ensure_ascii=False) if isinstance(value, list) else value
