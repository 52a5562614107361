"""Finding likely label errors: the training rows with the largest held-out loss."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kernwright.errors import InputError
from kernwright.explain.witnesses import beside_values
from kernwright.model import Model
from kernwright.model.outputs import output_names
from kernwright.runtime.cache import remembered

_PARTS = 5


def suspects(model: Model, top: int | None) -> pd.DataFrame:
    """The `top` training rows by held-out loss, with their targets, what was expected, and their values."""
    if model.training is None:
        raise InputError("This model keeps no training rows, so it has no labels to suspect.")
    # The variant for familiar rows judges a label by its own entity's and period's other rows too.
    model = next((variant.model for variant in model.variants if variant.kind == 0), model)
    data, raw = model.kept.data, _held_out(model)
    surprise = model.loss.pointwise(raw, data.y) * data.exposures()[:, 0]
    rows = surprise.argsort(descending=True, stable=True)[:top]
    chosen, raw, names = data.take(rows), raw[rows], output_names(model)
    lead: dict[str, np.ndarray] = {"surprise": surprise[rows].numpy()}
    if chosen.labels is not None:
        lead |= {"target": names[chosen.labels.numpy()], "expected": names[raw.argmax(1).numpy()]}
    else:
        for k, name in enumerate(names):
            suffix = f" {name}" if len(names) > 1 else ""
            lead[f"target{suffix}"] = chosen.amounts()[:, k].numpy()
            lead[f"expected{suffix}"] = (model.loss.link(raw) * chosen.exposures())[:, k].numpy()
    frame = beside_values(lead, model.decode(chosen.x))
    return frame.set_axis(pd.Index(model.kept.labels[rows.numpy()], tupleize_cols=False))


@remembered
def _held_out(model: Model) -> Tensor:
    """An out-of-fold raw prediction for every training row, (n, t).

    Unless every row was a query row, all are cross-validated anew with the final kernels and splits. Those
    saw the labels, so every loss is optimistic; mixed with true held-out losses, the query rows would rank
    first.
    """
    data, held_out = model.kept.data, model.kept.held_out
    raw = torch.zeros(len(data), len(model.baseline), dtype=torch.float64)
    if len(held_out.rows.unique()) == len(data):
        return raw.index_put_((held_out.rows,), held_out.raw)
    part = replace(data, times=None).parts(_PARTS)  # Later rows can show a label wrong too.
    if len(part.unique()) < 2:
        part = torch.arange(len(data)) % _PARTS
    for k in part.unique():
        for machine in model.machines:
            raw[part == k] += machine.weight * machine.refitted(data.take(part != k))(data.x[part == k])
    return raw
