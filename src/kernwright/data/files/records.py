"""Reading the formats that name and type their own fields: Parquet and JSON Lines."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from kernwright.data.files.layout import Page, unique_names
from kernwright.data.limits import MAX_UNPACKED_BYTES, check_width
from kernwright.errors import InputError

PARQUET_MAGIC = b"PAR1"
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT96": 12}  # Of one value. Others take 8.
_SURROGATE = re.compile(r"\\ud[89a-f]", re.IGNORECASE)
_BLANKS = re.compile(r"(?:\s++|(?://|#|```)[^\r\n]*+)*+")  # With comments and code fences between records.
JSON_START = re.compile(_BLANKS.pattern.encode() + rb'(\[\s*)?\{\s*["}]')


def read_parquet(stream: IO[bytes]) -> Page:
    """Read a Parquet file, if its footer shows that it will fit. A named pandas index becomes a column."""
    try:
        file = pyarrow.parquet.ParquetFile(stream)
        check_width(file.metadata.num_columns)
        _check_size(size := _stated_bytes(file.metadata))
        # A repeated text is stored once, so count what the repeats come to before spelling them out.
        texts = [field.name for field in file.schema_arrow if field.type in _TEXT_TYPES]
        table = pyarrow.parquet.ParquetFile(stream, read_dictionary=texts).read()
        table.validate(full=True)
        _check_size(size + sum(_repeated_bytes(chunk) for column in table.columns for chunk in column.chunks))
        frame = table.cast(file.schema_arrow).to_pandas()
    except (InputError, MemoryError):
        raise
    except (pa.ArrowException, OSError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"The Parquet file is damaged or cut short ({error}).") from error
    named_index = any(name is not None and name not in frame.columns for name in frame.index.names)
    frame = frame.reset_index(drop=not named_index)
    frame.columns = pd.Index(unique_names([str(name) for name in frame.columns]))
    return Page(lambda row: f"row {row + 1}", frame=frame)


def _stated_bytes(about: pyarrow.parquet.FileMetaData) -> int:
    """The size in memory. A run of equal numbers is stored in a few bytes, so the values are counted too."""
    total = 0
    for group in map(about.row_group, range(about.num_row_groups)):
        for at, chunk in enumerate(map(group.column, range(group.num_columns))):
            width = about.schema.column(at).length or _BYTES.get(chunk.physical_type, 8)
            total += max(chunk.total_uncompressed_size, chunk.num_values * width)
    return total


def _check_size(unpacked: int) -> None:
    if unpacked > MAX_UNPACKED_BYTES:
        raise InputError(
            f"It unpacks to more than the limit of {MAX_UNPACKED_BYTES // 10**6:,} MB: about "
            f"{unpacked // 10**6:,} MB. Save fewer rows or columns, or fit it on a cluster."
        )


def _repeated_bytes(cells: pa.Array) -> int:
    if not pa.types.is_dictionary(cells.type) or cells.type.value_type not in _TEXT_TYPES:
        return 0
    lengths = pc.binary_length(cells.dictionary)
    return (pc.sum(lengths.take(cells.indices)).as_py() or 0) - (pc.sum(lengths).as_py() or 0)


def read_json(text: str) -> Page:
    """Read a JSON object per row, one after another or in an array. Nested keys are joined by dots."""
    rows: list[dict[str, Any]] = []
    for value in _values(text):
        for record in value if isinstance(value, list) else [value]:
            if not isinstance(record, dict):
                raise InputError(f"Record {len(rows) + 1} is not a JSON object of column names and values.")
            rows.append(dict(_flatten(record)))
    check_width(len({name for row in rows for name in row}))
    frame = pd.DataFrame(rows, dtype=object).infer_objects()
    return Page(lambda row: f"record {row + 1}", frame=frame)


def _values(text: str) -> Iterator[Any]:
    # A whole number too long for 64 bits is typed later, as it would be in a CSV file.
    decoder, position = json.JSONDecoder(parse_int=lambda text: int(text) if len(text) < 19 else text), 0
    while (blanks := _BLANKS.match(text, position)) and blanks.end() < len(text):
        try:
            value, position = decoder.raw_decode(text, blanks.end())
            if _SURROGATE.search(text, blanks.end(), position):
                json.dumps(value, ensure_ascii=False).encode()
        except UnicodeEncodeError as error:
            line = text.count("\n", 0, blanks.end()) + 1
            raise InputError(f"The record from line {line} has half of an escaped character.") from error
        except json.JSONDecodeError as error:
            raise InputError(f"Line {error.lineno} is not valid JSON: {error.msg}.") from error
        except RecursionError as error:
            raise InputError("Its JSON is nested too deeply.") from error
        yield value


def _flatten(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, json.dumps(value, ensure_ascii=False) if isinstance(value, list) else value
