"""A forecast's witnesses, in the target's units."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from kernwright.data.series.panel import Prepared
from kernwright.errors import InputError
from kernwright.explain import explanation
from kernwright.forecast.backtest import panel_of
from kernwright.model import Model
from kernwright.runtime.cache import remembered


def explain(model: Model, rows: Prepared, **options: Any) -> explanation.Explanation:
    """The explanation in the target's units, with each witness named as a series, a period and an origin."""
    panel, scale = panel_of(model), rows.baselines.scale
    assert panel.examples
    found = explanation.explain(_numbered(model), model.encoder(torch.from_numpy(rows.x)), **options)
    history, examples, seen = panel.history, panel.examples, found.witnesses
    if found.centers.dtype.kind != "i" or len(found.centers) != len(examples.actual):
        raise InputError("This model's solver keeps centers, which are no periods of a series. Use reasons.")
    index = examples.index.take(own := seen["witness"].to_numpy())
    lead = seen.loc[:, :"target"].assign(
        witness=model.kept.labels[own],
        contribution=seen["contribution"] * scale[seen["row"]],
        target=examples.actual[own],
    )
    when = pd.DataFrame({"origin": history.when(index.origin), "guess": examples.baselines.smoothed[own]})
    named = history.named(index.series).assign(**{str(history.schema.time): history.when(index.period)})
    rest = seen.iloc[:, lead.shape[1] :].drop(columns=list(history.keys), errors="ignore")
    named = named.rename(columns={name: f"{name} (column)" for name in (*lead, *when)})
    return replace(
        found,
        base=rows.baselines.smoothed + scale * found.base,
        contributions=sparse.csr_array(found.contributions * scale[:, None]),
        centers=pd.Index(model.kept.labels[found.centers], tupleize_cols=False),
        witnesses=pd.concat([lead, named, when, rest], axis=1),
        by_kernel=found.by_kernel.mul(scale, axis=0),
        disagreement=found.disagreement * scale,
    )


@remembered
def _numbered(model: Model) -> Model:
    """The model with its training rows labelled by position, since one user's row can give several."""
    return replace(model, training=replace(model.kept, labels=np.arange(len(model.kept.labels))))
