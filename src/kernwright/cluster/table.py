"""A table that stays in the cluster's object store, cut into parts by its rows' positions alone."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import ray
import ray.data
from ray.data.block import BlockAccessor

from kernwright.cluster.files import PANDAS_INDEX, read_parquet
from kernwright.cluster.tasks import Ref, gather, plain_errors, scatter
from kernwright.data.names import quote
from kernwright.errors import InputError

_PARTS = 32
_FEWEST_ROWS = 20_000  # Of a part,
_MOST_VALUES = 16_000_000  # unless the table is this wide.

# A null must not turn one part's integers into floats, or its booleans into objects.
_NULLABLE = {
    pa.bool_(): pd.BooleanDtype(),
    **{pa.type_for_alias(f"int{bits}"): pd.api.types.pandas_dtype(f"Int{bits}") for bits in (8, 16, 32, 64)},
    **{
        pa.type_for_alias(f"uint{bits}"): pd.api.types.pandas_dtype(f"UInt{bits}") for bits in (8, 16, 32, 64)
    },
}


@dataclass(frozen=True)
class Cut:
    """A part's first row in the table, its row count, and its offset within its first block."""

    start: int
    rows: int
    skip: int


@dataclass(frozen=True)
class Table:
    """A partitioned table. The parts depend on neither file sizes nor cluster size, so no model does."""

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
            source = read_parquet(source)
        source = ray.data.Dataset.copy(source)
        source.context.execution_options.preserve_order = True
        with plain_errors():
            source = source.materialize()
            bundles = list(source.iter_internal_ref_bundles())
        pairs = [pair for bundle in bundles for pair in zip(bundle.block_refs, bundle.metadata, strict=True)]
        refs, sizes = [ref for ref, about in pairs if about.num_rows], [about.num_rows for _, about in pairs]
        if not refs:
            raise InputError("The table has no rows.")
        edges = np.cumsum([0, *filter(None, sizes)])
        names = [name for name in source.columns() if not name.startswith(PANDAS_INDEX)]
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
        """About `size` rows, drawn at random from every part."""
        step = max(1, len(self) // size)
        refs = [self.apply(part, 1, columns, _drawn, step)[0] for part in range(len(self.cuts))]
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


def _drawn(frame: pd.DataFrame, step: int) -> list[pd.DataFrame]:
    """One row in `step`. A fixed stride could meet only one of several interleaved series."""
    rows = np.random.default_rng(0).permutation(len(frame))[::step]
    return [frame.iloc[np.sort(rows)]]
