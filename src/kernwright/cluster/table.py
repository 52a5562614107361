"""A table that stays in the cluster's object store, cut into parts by its rows' positions alone."""

import glob
import os
from collections.abc import Callable
from dataclasses import dataclass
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

from kernwright.cluster.tasks import Ref, gather, plain_errors, scatter
from kernwright.errors import InputError
from kernwright.tables.names import listing, quote

_PARTS = 32
_FEWEST_ROWS = 20_000  # Of a part,
_MOST_VALUES = 16_000_000  # unless the table is this wide.

# A gap must not turn one part's whole numbers into floats, or its booleans into objects.
_NULLABLE = {
    pa.bool_(): pd.BooleanDtype(),
    **{pa.type_for_alias(f"int{bits}"): pd.api.types.pandas_dtype(f"Int{bits}") for bits in (8, 16, 32, 64)},
    **{
        pa.type_for_alias(f"uint{bits}"): pd.api.types.pandas_dtype(f"UInt{bits}") for bits in (8, 16, 32, 64)
    },
}


@dataclass(frozen=True)
class Cut:
    """Where a part lies: in the table, and from which row of its first block."""

    start: int
    rows: int
    skip: int


@dataclass(frozen=True)
class Table:
    """Neither the files' sizes nor the cluster's change the parts, and so neither changes a model."""

    names: list[str]
    cuts: list[Cut]
    blocks: list[list[Ref]]  # Those that each part touches.

    def __len__(self) -> int:
        return sum(cut.rows for cut in self.cuts)

    @classmethod
    def read(cls, source: Any) -> "Table":
        """From a Ray Dataset, or from Parquet files: a path, a folder, a pattern, or a list of those."""
        if isinstance(source, Table):
            return source
        if not isinstance(source, ray.data.Dataset):
            source = _parquet(source)
        source = ray.data.Dataset.copy(source)
        source.context.execution_options.preserve_order = True
        with plain_errors():
            bundles = list(source.materialize().iter_internal_ref_bundles())
        pairs = [pair for bundle in bundles for pair in zip(bundle.block_refs, bundle.metadata, strict=True)]
        refs, sizes = [ref for ref, about in pairs if about.num_rows], [about.num_rows for _, about in pairs]
        if not refs:
            raise InputError("The table has no rows.")
        edges = np.cumsum([0, *filter(None, sizes)])
        names = gather(scatter(1, _names, refs[0]))[0]
        n = int(edges[-1])
        rows = min(max(_FEWEST_ROWS, n / _PARTS), _MOST_VALUES / len(names))
        ends = np.linspace(0, n, int(np.ceil(n / rows)) + 1).round().astype(int).tolist()
        cuts, blocks = [], []
        for start, stop in pairwise(ends):
            first, last = np.searchsorted(edges, [start, stop - 1], "right") - 1
            cuts.append(Cut(start, stop - start, start - int(edges[first])))
            blocks.append(refs[first : last + 1])
        return cls(names, cuts, blocks)

    def apply(
        self, part: int, count: int, columns: list[str], function: Callable[..., Any], *arguments: Any
    ) -> list[Ref]:
        """Start `function(frame, *arguments)`, which returns `count` values, on some columns of a part.

        The frame's index is its rows' positions in the table.
        """
        blocks = self.blocks[part]
        return scatter(count, on_part, function, self.cuts[part], columns, len(blocks), *blocks, *arguments)

    def sample(self, columns: list[str], size: int) -> pd.DataFrame:
        """About `size` evenly spaced rows."""
        step = max(1, len(self) // size)
        refs = [self.apply(part, 1, columns, _every, step)[0] for part in range(len(self.cuts))]
        return pd.concat(gather(refs))


def on_part(function: Callable[..., Any], cut: Cut, columns: list[str], n_blocks: int, *rest: Any) -> Any:
    blocks = [BlockAccessor.for_block(block).to_arrow() for block in rest[:n_blocks]]
    try:
        for block in blocks:
            if absent := [name for name in columns if name not in block.column_names]:
                raise InputError(f"Some rows lack the column {quote(absent[0])}.")
        try:
            joined = pa.concat_tables(
                [block.select(columns) for block in blocks], promote_options="permissive"
            )
        except pa.ArrowException as fault:
            raise InputError(f"The rows differ in their types: {fault}.") from fault
        frame = joined.slice(cut.skip, cut.rows).to_pandas(types_mapper=_NULLABLE.get, ignore_metadata=True)
        return function(frame.set_axis(pd.RangeIndex(cut.start, cut.start + cut.rows)), *rest[n_blocks:])
    except InputError as fault:
        where = f"In the part of the table whose row 1 is row {cut.start + 1:,}: " if cut.start else ""
        raise InputError(f"{where}{fault}") from None


def _names(block: Any) -> list[list[str]]:
    names = BlockAccessor.for_block(block).to_arrow().column_names
    return [[name for name in names if not name.startswith("__index_level_")]]  # What pandas adds.


def _every(frame: pd.DataFrame, step: int) -> list[pd.DataFrame]:
    return [frame.iloc[::step].copy()]


def files_of(source: Any) -> list[str]:
    """The files that paths, folders and patterns name, each group in the order of its names."""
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
            found = [file for file in path.iterdir() if file.is_file() and file.name[0] not in "._"]
        else:
            found = [path] if path.is_file() else [*map(Path, glob.glob(str(path), recursive=True))]  # noqa: PTH207
        if not found:
            raise InputError(f"No file matches {each}.")
        files += [str(file.absolute()) for file in sorted(found)]
    return files


def _parquet(source: Any) -> ray.data.Dataset:
    files = files_of(source)
    if not ray.is_initialized():
        raise InputError("No cluster is connected. Call this within `with kernwright.cluster.connect():`.")
    schemas = [_schema(file) for file in files]
    # Ray would take the first file's columns for all, and fill the others' missing ones with gaps.
    for file, schema in zip(files, schemas, strict=True):
        if odd := sorted(set(schema.names) ^ set(schemas[0].names)):
            raise InputError(f"{files[0]} and {file} differ in their columns: only one has {listing(odd)}.")
    try:
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    except pa.ArrowException as fault:
        raise InputError(f"The files differ in their types: {fault}.") from fault
    return ray.data.read_parquet(files, schema=schema, partitioning=None, file_extensions=None)


def _schema(file: str) -> pa.Schema:
    try:
        schema = pq.read_schema(file).remove_metadata()
    except (pa.ArrowException, OSError) as fault:
        raise InputError(
            f"A cluster reads Parquet files, and {file} cannot be read as one: {fault}"
        ) from fault
    # Files may differ in their categories, and in whether pandas wrote its index.
    return pa.schema(
        field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field
        for field in schema
        if not field.name.startswith("__index_level_")
    )
