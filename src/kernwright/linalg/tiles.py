"""Working through a large matrix in tiles that fit the cache, on several threads."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from typing import TypeVar

import torch
from torch import Tensor

from kernwright.runtime.device import tile
from kernwright.runtime.threads import checkpoint, side_by_side

T = TypeVar("T")

TILE = 1 << 17  # Values computed at once: the passes over them stay in the cache.
_SHARED_FROM = 8 * TILE  # Fewer values are not worth starting threads for.


def spans(n: int, step: int) -> Iterator[slice]:
    """Consecutive slices of at most `step` that cover range(n). An interrupted fit stops between them."""
    step = max(1, step)
    for start in range(0, n, step):
        checkpoint()
        yield slice(start, min(n, start + step))


def shared_out(work: Callable[[slice], T], parts: Iterable[slice], a: Tensor, b: Tensor) -> list[T]:
    """Map `work` over the `parts` of the block of rows `a` and `b`, without gradients.

    A large block's parts go to a thread each, since one tile is too small to keep several busy.
    """
    work = torch.no_grad()(work)
    threaded = a.is_cpu and len(a) * len(b) >= _SHARED_FROM
    return side_by_side(work, parts) if threaded else [work(part) for part in parts]


def symmetric_product(block: Callable[[slice, slice], Tensor], z: Tensor) -> Callable[[Tensor], Tensor]:
    """The function v -> K @ v for the symmetric K of rows `z`, from the tiles of its lower triangle."""
    side = math.isqrt(tile(z, TILE))

    def add_up(v: Tensor, turn: slice) -> Tensor:
        out = torch.zeros_like(v)
        for rows in list(spans(len(z), side))[turn]:
            for columns in spans(rows.stop, side):
                values = block(rows, columns)
                out[rows].addmm_(values, v[columns])
                if rows != columns:
                    out[columns].addmm_(values.T, v[rows])
        return out

    def apply(v: Tensor) -> Tensor:
        count = torch.get_num_threads() if z.is_cpu else 1
        turns = [slice(first, None, count) for first in range(count)]
        return reduce(torch.add, shared_out(partial(add_up, v), turns, z, z))

    return apply


def tile_shape(a: Tensor, b: Tensor) -> tuple[int, int]:
    """The height and the width of a tile of the block of rows `a` and `b`."""
    size = tile(a, TILE)
    width = min(len(b), max(512, size // max(1, len(a))))
    return size // max(1, width), width
