"""The model restricted to one fold's support rows, for explaining that fold's query rows.

The shipped model is solved on every row, so a held-out row would be its own best witness and its own
nearest neighbour. Here the model holds only that fold's support rows, which also leaves out the row's
group, and anything later than it.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kernwright.explain.votes import own_columns
from kernwright.linalg.neighbours import nearest
from kernwright.linalg.tiles import spans
from kernwright.model import HeldOut, Model, Training
from kernwright.model.neighbours import spatial_kernel
from kernwright.report.outcomes import Outcomes
from kernwright.uncertainty.familiarity import familiarity

_MOST_QUERY_ROWS = 4_000
_MOST_FOLDS = 5
_FEWEST_SUPPORT_ROWS = 5
_MOST_SOLVED = 3_200


def sample_rows(held: Outcomes, asked: list[int]) -> pd.DataFrame:
    """A random sample of the held-out rows, from the last fold backwards, and the ones `asked` for.

    The index has their positions among the held-out rows. The columns are each row's `fold` (-1 is the last),
    whether it was `drawn` at random, and its `familiarity` to that fold's support rows, if there are enough.
    """
    lines: dict[int, tuple[int, bool, float]] = {}
    end, wanted = len(held), _MOST_QUERY_ROWS
    for back, fold in enumerate(held.model.kept.held_out.folds[::-1]):
        end -= len(fold.query)
        shuffled = np.random.default_rng(0).permutation(len(fold.query))
        drawn = (end + np.sort(shuffled[: wanted if back < _MOST_FOLDS else 0])).tolist()
        positions = drawn + [at for at in asked if 0 <= at - end < len(fold.query) and at not in drawn]
        if positions and len(fold.support) >= _FEWEST_SUPPORT_ROWS:
            ranks = familiarity(_holding(held.model, fold.support), held.data.x[positions]).tolist()
            lines |= {at: (-1 - back, k < len(drawn), ranks[k]) for k, at in enumerate(positions)}
            wanted -= len(drawn)
    return pd.DataFrame.from_dict(lines, "index", columns=["fold", "drawn", "familiarity"])


def solved_on(model: Model, support: Tensor, x: Tensor) -> Model:
    """The model solved again on the `support` rows or, of very many, on those around the encoded rows `x`."""
    if len(support) > _MOST_SOLVED:
        support = support[_around(model, support, x)]
    data, kept = model.kept.data.take(support), own_columns(model)
    # Learned centers are not rows, and refitting would give other centers than the model's.
    machines = [m if m.name in kept else m.refitted(data) for m in model.machines]
    return replace(_holding(model, support), machines=tuple(machines))


def _holding(model: Model, rows: Tensor) -> Model:
    """The model with only these training rows, labelled by position, since a user's labels may repeat."""
    old = model.kept
    nothing = HeldOut((), {}, old.held_out.raw[:0])
    training = Training(old.data.take(rows), old.positions[rows], rows.numpy(), nothing)
    return replace(model, training=training, summaries={})


def _around(model: Model, support: Tensor, x: Tensor) -> Tensor:
    """Positions in `support` of each row's neighbours, by the highest-weighted kernel with distances."""
    kernel, data = spatial_kernel(model), model.kept.data
    z, each, found = kernel.embed_all(x).double(), _MOST_SOLVED // len(x), []
    for part in spans(len(support), 16_384):
        distances, places = nearest(z, kernel.embed_all(data.x[support[part]]).double(), each)
        found.append((distances, places + part.start))
    distances, places = (torch.cat(side, 1) for side in zip(*found, strict=True))
    return places.gather(1, distances.topk(each, largest=False).indices).unique()
