"""What a model is probed with: typical rows, or stand-ins drawn from their outline, and their distances."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.kernels.base import Kernel
from kernwright.model import Model
from kernwright.runtime.cache import remembered
from kernwright.runtime.records import record

TYPICAL = 1_000
_QUANTILES = 64
_CORRELATED_UP_TO = 256


@record("outline")
@dataclass(frozen=True, eq=False)
class Outline:
    """Each feature's quantiles, tied together by a Gaussian copula. It holds no row."""

    quantiles: Tensor  # (d, 64), with gaps last
    mixing: Tensor | None  # (d, d) a square root of the correlations; None for a table too wide for it

    @classmethod
    def fit(cls, x: Tensor) -> "Outline":
        values, mixing = x.numpy().T, None
        middles = ((np.arange(_QUANTILES) + 0.5) * len(x) / _QUANTILES).astype(int)
        if len(values) <= _CORRELATED_UP_TO:
            scores = ndtri(rankdata(np.nan_to_num(values, nan=np.inf), axis=1) / (len(x) + 1))
            mixing = torch.linalg.cholesky(torch.from_numpy(scores @ scores.T + 1e-3 * np.eye(len(values))))
            mixing /= mixing.norm(dim=1, keepdim=True)
        return cls(torch.from_numpy(np.sort(values)[:, middles].copy()), mixing)

    def draw(self, count: int) -> Tensor:
        """Made-up rows, (count, d): the same ones every time."""
        noise = np.random.default_rng(0).standard_normal((len(self.quantiles), count))
        noise = noise if self.mixing is None else self.mixing.numpy() @ noise
        places = (ndtr(noise) * _QUANTILES).astype(np.int64).clip(max=_QUANTILES - 1)
        return self.quantiles.gather(1, torch.from_numpy(places)).T.contiguous()


def schema_rows(model: Model, data: Data) -> Tensor:
    """The features of `data` without its target encodings, which come from labels."""
    return data.x[:, : len(model.schema.features)]


@remembered
def typical_rows(model: Model) -> Tensor:
    """At most 1,000 rows of the schema's features, in random order."""
    if model.training is not None:
        data = model.training.data
        return schema_rows(model, data)[torch.randperm(len(data), generator=data.generator())[:TYPICAL]]
    if "outline" not in model.summaries:
        raise InputError("This needs the training rows or an outline of them, and the model has neither.")
    return model.summaries["outline"].draw(TYPICAL)


def probe(model: Model, x: Tensor) -> Tensor:
    """The raw prediction (..., t) for rows of the schema's features (..., d)."""
    return model.raw(model.encoder(x.flatten(0, -2))).view(*x.shape[:-1], len(model.baseline))


def column_masks(model: Model) -> dict[str, Tensor]:
    """For each input column in use, in the user's order, which features are its parts."""
    owners = np.array([feature.column for feature in model.schema.features], dtype=object)
    masks = {name: torch.from_numpy(owners == name) for name in model.schema.columns}
    return {name: mask for name, mask in masks.items() if mask.any()}


def spatial_kernel(model: Model) -> Kernel:
    """The weightiest kernel that has distances, or else the plain embedding of the training rows."""
    if spatial := [pair for pair in model.kernels() if pair[1].spatial]:
        return max(spatial, key=lambda pair: pair[0].weight)[1]
    plain = Kernel()
    plain.prepare(model.kept.data)
    return plain
