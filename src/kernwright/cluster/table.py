"""A table that stays in the cluster's object store, cut into parts by its rows' positions alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import ray
import ray.data
from ray.data.block import BlockAccessor

from kernwright.cluster.files import PANDAS_INDEX, read_parquet
from kernwright.cluster.tasks import Ref, gather, plain_errors, submit
from kernwright.data.names import quote
from kernwright.errors import InputError

_PARTS = 32
_FEWEST_ROWS = 20_000  # Of a part,
_MOST_VALUES = 16_000_000  # unless the table is this wide.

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
            source = read_parquet(source)
        source = ray.data.Dataset.copy(source)
        source.context.execution_options.preserve_order = True
        with plain_errors():
            source = source.materialize()
            bundles = list(source.iter_internal_ref_bundles())
        pairs = [pair for bundle in bundles for pair in zip(bundle.block_refs, bundle.metadata, strict=True)]
        if not (blocks := [ref for ref, about in pairs if about.num_rows]):
            raise InputError("The table has no rows.")
        edges = np.cumsum([0, *(about.num_rows for _, about in pairs if about.num_rows)])
        names = [name for name in source.columns() if not name.startswith(PANDAS_INDEX)]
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
