"""Labelled rows that are given to a fitted model: to score it, or to calibrate it."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from kernwright.data.columns.payloads import holding
from kernwright.data.rows.data import Data
from kernwright.data.rows.outcomes import Targets
from kernwright.data.rows.table import labelled, require_rows, weights_of
from kernwright.errors import InputError
from kernwright.model.fitted import Model
from kernwright.model.variants import row_hashes


def read_new_rows(
    model: Model, X: Any, targets: Targets, sample_weight: Any = None
) -> tuple[Data, np.ndarray]:
    """The rows that have a target and a weight, as the machines take them, and their positions in `X`."""
    x = model.encode(X)
    require_rows("y", targets.values, len(x))
    weight = weights_of(sample_weight, len(x))
    if not len(known := np.flatnonzero(targets.known & (weight > 0))):
        raise InputError("No row has a target, so there is nothing to score or to calibrate on.")
    rows = labelled(targets, known, weight, model.schema.exposure(X))
    return replace(rows, x=holding(x[known], model.schema.features)), known


def mostly_seen(model: Model, rows: Data) -> bool:
    """Whether the rows repeat training rows far more often than those repeat each other."""
    if model.training is None:
        return False
    own = len(model.schema.features)
    hashes = (row_hashes(torch.cat([it.x[:, :own], it.y], 1)) for it in (model.training.solved, rows))
    old, new = map(pd.Series, hashes)
    return bool(new.isin(old).mean() > (1 + old.duplicated(keep=False).mean()) / 2)
