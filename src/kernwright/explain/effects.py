"""One column at a time: its importance, partial dependence, conditional expectation and learned warp."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kernwright.data.columns.frames import as_frame
from kernwright.data.names import find_column, quote
from kernwright.errors import InputError
from kernwright.linalg.tiles import spans
from kernwright.model import Model
from kernwright.model.outline import column_masks, probe, typical_rows
from kernwright.model.outputs import output_names
from kernwright.runtime.cache import remembered

_PROBES = 8_000  # Altered rows to predict, over all columns.
_AVERAGED = 100  # Typical rows behind an effect,
_STRETCHED = 16  # and behind a warp.


@remembered
def column_importances(model: Model) -> dict[str, float]:
    """Permutation importance: each column's share of the RMS change in raw predictions when it is shuffled.

    No label is used, so this says what the model relies on and not whether it is right to.
    """
    masks = column_masks(model)
    x = typical_rows(model)[: min(500, max(8, _PROBES // len(masks)))]
    plain, swapped = probe(model, x), torch.stack(list(masks.values()))[:, None]
    # Several targets have units of their own, but logits share one.
    unit = plain.std(0, correction=0).clamp(min=1e-300) if model.classes is None else 1.0
    moved: list[float] = []
    for part in spans(len(masks), 64):
        change = (probe(model, torch.where(swapped[part], x.roll(1, 0), x)) - plain) / unit
        if model.classes is not None:
            change -= change.mean(2, keepdim=True)  # A shift of every logit changes no probability.
        moved += change.square().mean((1, 2)).sqrt().tolist()
    shares = dict(zip(masks, moved, strict=True))
    total = sum(moved) or 1
    return {name: shares.get(name, 0.0) / total for name in model.schema.columns}


def effect(model: Model, column: str | int, points: int) -> pd.DataFrame:
    """Partial dependence: the mean prediction over typical rows, at each of a grid of the column's values."""
    feature = _feature(model, column)
    grid, shown = _grid(model, feature, points)
    raw = probe(model, _swept(model, typical_rows(model)[:_AVERAGED], feature, grid))
    means = model.loss.answer(raw.flatten(0, 1)).view_as(raw).mean(1)
    return pd.DataFrame(means.numpy(), shown, pd.Index(output_names(model), tupleize_cols=False))


def what_if(model: Model, column: str | int, points: int | list[Any], row: Any) -> tuple[Any, pd.Index]:
    """Copies of a user's `row` along a grid of `column` (for an ICE curve), and the grid's values."""
    if model.inputs.width != len(model.inputs.columns):
        raise InputError("A sparse matrix is read as one thing, so no column of it can change alone.")
    one = pd.DataFrame([row]) if isinstance(row, pd.Series) else [row] if np.ndim(row) == 1 else row
    if np.isscalar(row) or len(frame := as_frame(one)) != 1:
        raise InputError("row must be one row of a table, such as X.iloc[[0]] or a dict of its values.")
    feature = model.schema.features[j := _feature(model, column)]
    own = pd.Index(model.decode(model.encode(frame.data))[feature.column]).dropna()
    if isinstance(column, str) and column == feature.name != feature.column:
        raise InputError(f"One row cannot change in {quote(column)} alone. Name {quote(feature.column)}.")
    if isinstance(points, list):
        values = pd.Index(points, name=feature.column)
    else:
        swept = _swept(model, typical_rows(model)[:1], j, _grid(model, j, points)[0])[:, 0]
        values = pd.Index(model.decode(swept)[feature.column]).union(own, sort=not feature.levels and None)
    table = pd.DataFrame(frame.data, columns=None if frame.named else model.inputs.columns)
    table = table.iloc[np.zeros(len(values), int)].reset_index(drop=True)
    table.isetitem(find_column(feature.column, list(map(str, table.columns)), "column"), values.array)
    return table, values


@torch.no_grad()
def warp(model: Model, column: str | int, points: int) -> pd.DataFrame:
    """For each kernel with distances, the mean arc length in its embedding as the column alone increases."""
    feature = _feature(model, column)
    if model.schema.features[feature].levels:
        raise InputError(f"The column {quote(column)} is a category, which has no order to warp. Use effect.")
    grid, shown = _grid(model, feature, points)
    x = model.encoder(_swept(model, typical_rows(model)[:_STRETCHED], feature, grid).flatten(0, 1))
    curves = {}
    for machine, kernel in model.kernels():
        if kernel.spatial and len(grid):
            z = kernel.embed_all(x).double().unflatten(0, (len(grid), -1))
            curves[machine.name] = np.r_[0, z.diff(dim=0).norm(dim=2).mean(1).cumsum(0).numpy()]
    return pd.DataFrame(curves, shown)


def _feature(model: Model, column: str | int) -> int:
    """The feature that a column's name or position, or the name of one of its parts, stands for."""
    features, columns = model.schema.features, model.schema.columns
    parts = [feature.name for feature in features]
    if column in parts and column not in columns:
        return parts.index(str(column))
    if isinstance(column, int | np.integer) and str(column) not in columns:
        if not 0 <= column < len(columns):
            raise InputError(f"column names position {column}, but there are {len(columns)} columns.")
        column = columns[column]
    name = columns[find_column(str(column), columns, "column")]
    for j, feature in enumerate(features):
        if feature.column == name:
            return j
    raise InputError(f"The model does not use the column {quote(name)}. See columns_ for why.")


def _grid(model: Model, j: int, points: int) -> tuple[Tensor, pd.Index]:
    """A number's quantiles or a category's commonest levels, encoded and as the user wrote them."""
    rows, feature = typical_rows(model), model.schema.features[j]
    values = rows[:, j][~rows[:, j].isnan()].sort().values
    grid = values.unique()
    if feature.levels:
        grid = grid[grid >= 0][:points]
    elif len(grid) > points:
        grid = values[torch.linspace(0.005, 0.995, points).mul(len(values) - 1).round().long()].unique()
    if feature.name != feature.column:
        return grid, pd.Index(grid.numpy(), name=feature.name)
    return grid, pd.Index(model.decode(_swept(model, rows[:1], j, grid)[:, 0])[feature.column])


def _swept(model: Model, rows: Tensor, feature: int, grid: Tensor) -> Tensor:
    """A copy of the rows for each value of the grid, (points, n, d)."""
    swept, features = rows.repeat(len(grid), 1, 1), model.schema.features
    codes = [it.role == "special" and it.column == features[feature].name for it in features]
    swept[:, :, torch.tensor(codes)] = 0  # A row that holds a number holds none of its special codes.
    swept[:, :, feature] = grid[:, None]
    return swept
