"""Which columns the predictions depend on."""

import torch

from kernwright.linalg.tiles import spans
from kernwright.model import Model
from kernwright.model.outline import column_masks, probe, typical_rows
from kernwright.runtime.cache import remembered

_PROBES = 8_000  # Altered rows to predict, over all columns.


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
