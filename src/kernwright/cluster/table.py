"""A Ray Dataset or Parquet files as a table in the object store, cut into parts by position alone."""

import glob
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import ray
import ray.data
from ray.data.block import BlockAccessor

from kernwright.cluster.tasks import Ref, gather, plain_errors, submit
from kernwright.data.names import listing, quote
from kernwright.errors import InputError

_PARTS = 32
_FEWEST_ROWS = 20_000  # Of a part,
_MOST_VALUES = 16_000_000  # unless the table is this wide.
_READS = 32
_READ_BYTES = (4_000_000, 128_000_000)  # The least and the most for a task, as row groups allow.
_BATCH_ROWS = 100_000
_PANDAS_INDEX = "__index_level_"  # How the columns begin in which pandas writes an unnamed index.

# A null must not turn one part's integers into floats, or its booleans into objects.
_EXACT_TYPES = ("boolean", "Int8", "Int16", "Int32", "Int64", "UInt8", "UInt16", "UInt32", "UInt64")
_NULLABLE = {pa.array(pd.array([], name)).type: pd.api.types.pandas_dtype(name) for name in _EXACT_TYPES}


@dataclass(frozen=True)
class Partition:
    """Consecutive rows of a table, and the blocks of Ray Data that hold them."""

    rows: range  # In the table.
    blocks: list[Ref]
    skip: int  # The rows of the first block that come before these.

    def task(self, function: Callable[..., Any], columns: list[str]) -> tuple[Any, ...]:
        """The first arguments of `submit` or `scatter`, for a `function` that takes these rows as a frame.

        The frame has only the `columns`, and its index is its rows' positions in the table.
        """
        return _on_frame, function, columns, self.rows, self.skip, len(self.blocks), *self.blocks


@dataclass(frozen=True)
class Table:
    """A partitioned table. The parts depend on neither file sizes nor cluster size, so no model does."""

    names: list[str]
    parts: list[Partition]

    def __len__(self) -> int:
        return self.parts[-1].rows.stop

    @classmethod
    def read(cls, source: Any) -> "Table":
        """From a Ray Dataset, or from Parquet files: a path, a folder, a pattern, or a list of those."""
        if isinstance(source, Table):
            return source
        if not isinstance(source, ray.data.Dataset):
            source = _read_parquet(source)
        source = ray.data.Dataset.copy(source)
        source.context.execution_options.preserve_order = True
        with plain_errors():
            source = source.materialize()
            bundles = list(source.iter_internal_ref_bundles())
        pairs = [pair for bundle in bundles for pair in zip(bundle.block_refs, bundle.metadata, strict=True)]
        if not (blocks := [ref for ref, about in pairs if about.num_rows]):
            raise InputError("The table has no rows.")
        edges = np.cumsum([0, *(about.num_rows for _, about in pairs if about.num_rows)])
        names = [name for name in source.columns() if not name.startswith(_PANDAS_INDEX)]
        n = int(edges[-1])
        rows = min(max(_FEWEST_ROWS, n / _PARTS), _MOST_VALUES / len(names))
        ends = np.linspace(0, n, int(np.ceil(n / rows)) + 1).round().astype(int).tolist()
        parts = []
        for start, stop in pairwise(ends):
            first, last = np.searchsorted(edges, [start, stop - 1], "right") - 1
            parts.append(Partition(range(start, stop), blocks[first : last + 1], start - int(edges[first])))
        return cls(names, parts)

    def map(self, function: Callable[..., Any], columns: list[str], *arguments: Any) -> list[Any]:
        """Each part's `function(frame, *arguments)`, brought to the driver."""
        return gather([submit(*part.task(function, columns), *arguments) for part in self.parts])

    def sample(self, columns: list[str], size: int) -> pd.DataFrame:
        """About `size` rows, drawn at random from every part."""
        draw = partial(pd.DataFrame.sample, frac=min(1, size / len(self)), random_state=0)
        return pd.concat(self.map(draw, columns)).sort_index()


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


def _read_parquet(source: Any) -> ray.data.Dataset:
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
        if not field.name.startswith(_PANDAS_INDEX)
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


def _on_frame(
    function: Callable[..., Any], columns: list[str], rows: range, skip: int, n_blocks: int, *rest: Any
) -> Any:
    try:
        table = _joined(rest[:n_blocks], columns).slice(skip, len(rows))
        frame = table.to_pandas(types_mapper=_NULLABLE.get, ignore_metadata=True)
        return function(frame.set_axis(rows), *rest[n_blocks:])
    except InputError as fault:
        where = f"In the part of the table whose row 1 is row {rows.start + 1:,}: " if rows.start else ""
        raise InputError(f"{where}{fault}") from None


def _joined(blocks: Sequence[Any], columns: list[str]) -> pa.Table:
    tables = [BlockAccessor.for_block(block).to_arrow() for block in blocks]
    if absent := [name for table in tables for name in columns if name not in table.column_names]:
        raise InputError(f"Some rows lack the column {quote(absent[0])}.")
    try:
        return pa.concat_tables([table.select(columns) for table in tables], promote_options="permissive")
    except pa.ArrowException as fault:
        raise InputError(f"The rows differ in their types: {fault}.") from fault
