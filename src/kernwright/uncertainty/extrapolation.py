"""How much less is known past the training rows."""

import torch
from torch import Tensor

from kernwright.fit.trends import RANGE_PARTS, along
from kernwright.model.fitted import Model
from kernwright.model.outline import typical_rows
from kernwright.runtime.cache import remembered

_PROBED_ROWS = 24


def leeway(model: Model, x: Tensor) -> Tensor | float:
    """What to add to each side of the rows' intervals, (n, t), for lying past the training rows."""
    if model.edges is None:
        return 0.0
    excess, found = model.edges.excess(x), x.new_zeros(len(x), len(model.baseline))
    for k in excess.any(0).nonzero()[:, 0].tolist():
        found += excess[:, k, None] * _steepness(model, k)
    return found


@remembered
def _steepness(model: Model, k: int) -> Tensor:
    """How fast typical rows' answers change, per range, in the steeper of the two fifths before edge k.

    Where a trend is carried on, half of that is left as doubt.
    """
    assert model.edges is not None
    steps = torch.arange(-2, 1, dtype=torch.float64) / RANGE_PARTS
    raw = along(model, model.edges, k, typical_rows(model)[:_PROBED_ROWS], steps)
    slope = model.loss.link(raw).diff(dim=0).square().mean(1).sqrt().amax(0) * RANGE_PARTS
    return torch.where(model.edges.slopes[k] != 0, slope / 2, slope)
