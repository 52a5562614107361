"""Parquet files as a Ray Dataset whose rows are in the files' order."""

import glob
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import ray
import ray.data

from kernwright.data.names import listing
from kernwright.errors import InputError

PANDAS_INDEX = "__index_level_"  # How the columns begin in which pandas writes an unnamed index.

_READS = 32
_READ_BYTES = (4_000_000, 128_000_000)  # The least and the most for a task, as row groups allow.
_BATCH_ROWS = 100_000


def files_of(source: Any) -> list[str]:
    """The files that paths, folders and patterns name, those of each in the order of their names."""
    files = []
    for each in source if isinstance(source, list | tuple) and source else [source]:
        if not isinstance(each, str | os.PathLike):
            raise InputError(
                f"A cluster takes a Ray Dataset or Parquet files, not a {type(each).__name__}. "
                "For a table in memory, use fit and predict."
            )
        if "://" in os.fspath(each):
            raise InputError(f"{each} is not a file here. In Python, pass ray.data.read_parquet({each!r}).")
        path = Path(each).expanduser()
        if path.is_dir():
            found = [file for file in path.iterdir() if file.name[0] not in "._"]
        elif path.is_file():
            found = [path]
        else:
            found = [*map(Path, glob.glob(str(path), recursive=True))]  # noqa: PTH207 (it may be absolute)
        if not found:
            raise InputError(f"No file matches {each}.")
        if folders := [file for file in found if file.is_dir()]:
            raise InputError(f"{folders[0]} is a folder. Name the files, as in 'parts/**/*.parquet'.")
        files += [str(file.absolute()) for file in sorted(found)]
    return files


def read_parquet(source: Any) -> ray.data.Dataset:
    """The files' rows, which every node must be able to read at the same paths.

    Ray's own `read_parquet` packs row groups into tasks by their sizes, and so loses their order.
    """
    files = files_of(source)
    schemas, sizes = zip(*map(_footer, files), strict=True)
    for file, schema in zip(files, schemas, strict=True):
        if odd := sorted(set(schema.names) ^ set(schemas[0].names)):
            raise InputError(f"{files[0]} and {file} differ in their columns: only one has {listing(odd)}.")
    try:
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as fault:
        raise InputError(f"The files differ in their types: {fault}.") from fault
    if not ray.is_initialized():
        raise InputError("No cluster is connected. Call this within `with kernwright.cluster.connect():`.")
    groups = [
        {"file": file, "group": k} for file, own in zip(files, sizes, strict=True) for k in range(len(own))
    ]
    if not groups:
        raise InputError("The table has no rows.")
    total = sum(map(sum, sizes))
    count = 1 + int(total // np.clip(total / _READS, *_READ_BYTES))
    reads = ray.data.from_items(groups, override_num_blocks=min(count, len(groups)))
    return reads.map_batches(partial(_read, schema), batch_size=None, batch_format="pyarrow")


def _footer(file: str) -> tuple[pa.Schema, list[int]]:
    """The file's columns, and about how many bytes each of its row groups takes in memory."""
    try:
        with pq.ParquetFile(file) as opened:
            schema, about = opened.schema_arrow, opened.metadata
    except (pa.ArrowException, OSError) as fault:
        raise InputError(f"A cluster reads Parquet files, and {file} is not one: {fault}") from fault
    groups = map(about.row_group, range(about.num_row_groups))
    # Files may differ in their categories, and in whether pandas wrote its index.
    fields = (
        pa.field(field.name, field.type.value_type if pa.types.is_dictionary(field.type) else field.type)
        for field in schema
        if not field.name.startswith(PANDAS_INDEX)
    )
    return pa.schema(fields), [max(g.total_byte_size, 4 * g.num_rows * g.num_columns) for g in groups]


def _read(schema: pa.Schema, groups: pa.Table) -> Iterator[pa.Table]:
    for file, group in zip(groups["file"].to_pylist(), groups["group"].to_pylist(), strict=True):
        try:
            with pq.ParquetFile(file) as opened:
                for batch in opened.iter_batches(_BATCH_ROWS, [group], schema.names, use_threads=False):
                    yield pa.table(batch).select(schema.names).cast(schema)
        except (pa.ArrowException, OSError) as fault:
            raise InputError(f"A worker cannot read {file}: {fault}") from fault
