"""Which columns the predictions depend on."""

from weakref import WeakKeyDictionary

import numpy as np
import torch

from kernwright.model import Model

_PROBES = 8_000  # Altered rows to predict, over all columns.
_known: "WeakKeyDictionary[Model, np.ndarray]" = WeakKeyDictionary()


def column_importances(model: Model) -> np.ndarray:
    """Each input column's share of the movement in the raw prediction when a column is taken from another row.

    No label is used, so this says what the model relies on and not whether it is right to.
    """
    if model not in _known:
        _known[model] = _measure(model)
    return _known[model].copy()


def _measure(model: Model) -> np.ndarray:
    assert model.training is not None
    data = model.training.data
    columns = np.array([feature.column for feature in data.features])
    used = list(dict.fromkeys(columns))
    x = data.x[
        torch.randperm(len(data), generator=data.generator())[: min(500, max(8, _PROBES // len(used)))]
    ]
    plain, moved = model.raw(x), dict.fromkeys(model.schema.columns, 0.0)
    for start in range(0, len(used), 64):
        names = used[start : start + 64]
        altered = torch.cat(
            [torch.where(torch.from_numpy(columns == name), x.roll(1, 0), x) for name in names]
        )
        change = (model.raw(altered).view(len(names), *plain.shape) - plain) / data.spread()
        if model.classes is not None:
            change -= change.mean(2, keepdim=True)  # A shift of every logit changes no probability.
        moved |= zip(names, change.square().mean((1, 2)).sqrt().tolist(), strict=True)
    sizes = np.array(list(moved.values()))
    return sizes / (sizes.sum() or 1)
