"""Which trends go on past the training rows."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.model import Model
from kernwright.model.extrapolation import Edges, TimeFeatures
from kernwright.model.outline import probe, schema_rows

RANGE_PARTS = 5  # Of a range. The last is the edge that a trend must predict.
_STEPS = torch.tensor([-2 / RANGE_PARTS, -1 / RANGE_PARTS, 0, 1], dtype=torch.float64)  # Past an edge.
_FEWEST_ROWS, _PROBED_ROWS = 8, 24
_MOST_TRIED = 16  # Edges.
_SURE = 4.0  # Standard errors.
_STRAIGHT = 0.7  # The least ratio of the slope at the edge to the slope before it, or its reverse.
_TWIN = 0.9  # The least correlation of two features that move together.


def edges_of(model: Model, rows: Data) -> Edges:
    """The edges of the `rows`, with no trends. A forecast's clocks have none: it was scored on later rows."""
    x, features = schema_rows(model, rows), model.schema.features
    low, high = x.nan_to_num(torch.inf).amin(0), x.nan_to_num(-torch.inf).amax(0)
    numbers = (high > low) & torch.tensor([not feature.levels for feature in features])
    numbers[TimeFeatures.fit(replace(rows, x=x, features=features)).features] = False
    chosen, spans = numbers.nonzero()[:, 0], (high - low)[numbers]
    flat = x.new_zeros(2 * len(chosen), len(model.baseline))
    return Edges(chosen.repeat(2), torch.cat([low[numbers], high[numbers]]), torch.cat([-spans, spans]), flat)


def with_trends(model: Model) -> Model:
    """The model with its edges, and with a trend at each one whose rows bear it out."""
    rows, plain = model.kept.solved, replace(model, edges=None)
    edges, sampled = edges_of(model, rows), model.provenance["rows"] > len(model.kept.data)
    twins = torch.arange(len(edges.features))
    if not (model.loss.logarithmic or sampled or rows.times is not None):
        rows = rows.sample(20_000)
        depth = (rows.x[:, edges.features] - edges.places) / edges.spans + 1 / RANGE_PARTS
        outer, y = (depth > 0).double(), (rows.y - rows.mean()) / rows.spread()
        enough = (outer.sum(0) >= _FEWEST_ROWS) & ((depth > 0) & (depth < 1 / RANGE_PARTS)).any(0)
        stands_out = (outer.T @ y).abs().amax(1) / outer.sum(0).sqrt() * enough
        luckiest = max(4, 2 * math.log(max(len(stands_out), 1)))  # Of edges that stand out by chance.
        likeliest = stands_out.nan_to_num().argsort(descending=True)[:_MOST_TRIED].tolist()
        tried = [k for k in likeliest if stands_out[k] ** 2 > luckiest]
        near = {k: rows.take(depth[:, k] > 0).sample(_PROBED_ROWS) for k in tried}
        for k, raw in zip(tried, _probed(plain, edges, near), strict=True):
            edges.slopes[k], twins[k] = _trend(raw, edges, k, near[k]), _twin(depth, k)
    return replace(model, edges=replace(edges, twins=twins))


def _twin(depth: Tensor, k: int) -> int:
    """The other edge that the rows approach as they approach edge k. Without one, k itself."""
    centred = (depth - depth.nanmean(0)).nan_to_num()
    alike = torch.cosine_similarity(centred, centred[:, k, None], dim=0)
    alike[k] = _TWIN
    return int(alike.argmax())


def _probed(model: Model, edges: Edges, near: dict[int, Data]) -> Sequence[Tensor]:
    """For the rows `near` each edge, raw predictions (4, n, t) at `_STEPS`, from one call of the model."""
    moved = [shifted(edges, k, schema_rows(model, rows), _STEPS) for k, rows in near.items()]
    return probe(model, torch.cat(moved, 1)).split([*map(len, near.values())], 1) if near else ()


def _trend(raw: Tensor, edges: Edges, k: int, near: Data) -> Tensor:
    """The slope (t,) to carry past edge k, judged by the rows `near` it, in the last fifth of the range.

    Their targets must lie on the line that the model follows through the fifth before. A model that is not
    flat past the edge has its own way of going on.
    """
    before, start, edge, past = raw
    line = (start - before).mean(0) * RANGE_PARTS
    depth = (near.x[:, edges.features[k], None] - edges.places[k]) / edges.spans[k] + 1 / RANGE_PARTS
    rise, size = near.y - start, depth.square().sum()
    slope = (depth * rise).sum(0) / size
    doubt = ((rise - depth * slope).square().sum(0) / (len(near) - 1) / size).sqrt()
    ratio, flat = slope / line, (past - edge).abs().mean(0) <= 0.02 * slope.abs()
    borne_out = flat & (slope.abs() > _SURE * doubt) & (ratio > _STRAIGHT) & (ratio < 1 / _STRAIGHT)
    return torch.where(borne_out, slope, 0)


def shifted(edges: Edges, k: int, x: Tensor, steps: Tensor) -> Tensor:
    """The rows `x` as (steps, n, d), moved to lie so many ranges past edge k."""
    moved = x.repeat(len(steps), 1, 1)
    moved[:, :, edges.features[k]] = (edges.places[k] + steps * edges.spans[k])[:, None]
    return moved


def along(model: Model, edges: Edges, k: int, x: Tensor, steps: Tensor) -> Tensor:
    """Raw predictions (steps, n, t) for those moved rows."""
    return probe(model, shifted(edges, k, x, steps))
