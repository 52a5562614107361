"""How the training rows look to a model, as means and covariances of bounded scores. It holds no row."""

from dataclasses import dataclass, replace
from itertools import combinations

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.explain.importance import column_importances
from kernwright.kernels.gram import normalized
from kernwright.model import Model
from kernwright.model.outline import Outline, column_masks, probe, schema_rows
from kernwright.model.time_features import TimeFeatures
from kernwright.runtime.cache import remembered
from kernwright.runtime.records import record

_MOST_ROWS = 5_000
_LANDMARKS = 24
_MOST_COLUMNS = 100
_LINKED_COLUMNS = 8
_MOST_LEVELS = 12
_LINKED_LEVELS = 3


@record("moments")
@dataclass(frozen=True, eq=False)
class Moments:
    """The mean (k,) and the covariance (k, k) of some rows' scores."""

    mean: Tensor
    covariance: Tensor

    @classmethod
    def of(cls, scores: Tensor) -> "Moments":
        centred = scores - scores.mean(0)
        return cls(scores.mean(0), centred.T @ centred / len(scores))

    def over(self, unit: Tensor) -> "Moments":
        """Those of the scores divided by `unit` (k,)."""
        return Moments(self.mean / unit, self.covariance / unit.outer(unit))


@record("sighting")
@dataclass(frozen=True, eq=False)
class Sighting:
    """A set of rows, from each side that the watch looks from."""

    rows: int
    kernel: Moments  # Of their places in the model's kernel; all 0, if it has only trees.
    answers: Moments  # Of their predictions.
    columns: tuple[Moments, ...]  # Of each watched column's ranks, levels and gaps.
    links: tuple[Moments, ...]  # Of the products of two columns' scores, for each of `Watch.links`.


@record("watch")
@dataclass(frozen=True, eq=False)
class Watch:
    """What turns rows into scores, and what the training rows scored."""

    columns: tuple[str, ...]  # The most important first.
    importances: Tensor  # (c,)
    quantiles: Tensor  # (d, 64) of each feature, with gaps last
    clocks: Tensor  # (d,) marks the features that run on with time, which are held still
    landmarks: Tensor  # (l, d) made-up rows
    signature: Tensor  # The mean answer at the landmarks, which tells whether the model was edited since.
    training: Sighting | None = None

    @classmethod
    def fit(cls, model: Model, data: Data) -> "Watch":
        """From the training rows. The model needs them too, or their outline."""
        clocks = TimeFeatures.fit(replace(data, x=schema_rows(model, data), features=model.schema.features))
        timed = {model.schema.features[j].column for j in clocks.features.tolist()}
        shares = column_importances(model)
        used = [name for name in column_masks(model) if name not in timed]
        columns = sorted(used, key=lambda name: -shares[name])[:_MOST_COLUMNS]
        data = data.sample(_MOST_ROWS)
        outline = model.summaries.get("outline") or Outline.fit(schema_rows(model, data))
        landmarks = outline.draw(_LANDMARKS)
        still = torch.tensor([feature.column in timed for feature in model.schema.features])
        landmarks = torch.where(still, landmarks[0], landmarks)
        importances = torch.tensor([shares[name] for name in columns], dtype=torch.float64)
        watch = cls(
            tuple(columns), importances, outline.quantiles, still, landmarks, _signature(model, landmarks)
        )
        # The training rows' own level means leave out their labels, and so resemble those of new rows.
        seen = watch.sight(model, data.x)
        if data.task.copies and data.groups is not None:  # Copies tell less than as many rows would.
            sizes = data.groups.unique(return_counts=True)[1]
            seen = replace(seen, rows=len(data) ** 2 // int(sizes.square().sum()))
        return replace(watch, training=seen)

    @property
    def links(self) -> list[tuple[int, int]]:
        """The pairs of `columns` whose link is watched."""
        return list(combinations(range(min(len(self.columns), _LINKED_COLUMNS)), 2))

    def edit(self, model: Model) -> Tensor:
        """How far the model's mean answer has moved since the training rows were seen, (t,)."""
        return _signature(model, self.landmarks) - self.signature

    def sight(self, model: Model, x: Tensor) -> Sighting:
        """Of encoded rows. O(n) kernel values for each landmark, and one prediction of each row."""
        answers, masks, d = model.loss.answer(model.raw(x)), column_masks(model), len(self.clocks)
        x = torch.cat([torch.where(self.clocks, self.landmarks[0], x[:, :d]), x[:, d:]], 1)
        places = Moments.of(_places(model, x, model.level_means(self.landmarks)))
        places = replace(places, covariance=places.covariance.float())  # It is most of a small model's file.
        columns, leading = [], []
        for name in self.columns:
            features = masks[name].nonzero()[:, 0].tolist()
            columns.append(torch.cat([self._scores(model, j, x[:, j]) for j in features], 1))
            first = columns[-1][:, : max(1, min(_LINKED_LEVELS, len(self.levels(model, features[0]))))]
            leading.append(first - first.mean(0))
        links = ((leading[i][:, :, None] * leading[j][:, None]).flatten(1) for i, j in self.links)
        return Sighting(
            len(x),
            places,
            Moments.of(answers),
            *(tuple(map(Moments.of, it)) for it in (columns, links)),
        )

    def levels(self, model: Model, feature: int) -> Tensor:
        """A category's common codes, or none for a number. Rare ones are not told from new ones."""
        codes, counts = self.quantiles[feature].nan_to_num(-1).unique(return_counts=True)
        most = _MOST_LEVELS if model.schema.features[feature].levels else 0
        return codes[(codes >= 0) & (counts > 1)][:most]

    def _scores(self, model: Model, feature: int, values: Tensor) -> Tensor:
        """A level's indicators or three Legendre polynomials of the rank, then whether the value is a gap."""
        gaps, quantiles = values.isnan()[:, None], self.quantiles[feature]
        if model.schema.features[feature].levels:
            common = values[:, None] == self.levels(model, feature)
            return torch.cat([common, ~common.any(1, keepdim=True) & ~gaps, gaps], 1).double()
        known = quantiles[~quantiles.isnan()]
        below, through = (
            torch.searchsorted(known, values.contiguous(), right=side) for side in (False, True)
        )
        u = ((below + through).double() / max(1, len(known)) - 1)[:, None]
        return torch.cat([torch.cat([u, 1.5 * u**2 - 0.5, 2.5 * u**3 - 1.5 * u], 1) * ~gaps / 2, gaps], 1)


@remembered
def watch_of(model: Model) -> Watch:
    """Computed from a model's rows, or kept in their place."""
    if model.training is not None:
        return Watch.fit(model, model.training.data)
    if "watch" not in model.summaries:
        raise InputError(
            "drift needs the training rows or a summary of them, and this model has neither. "
            "Fit or compress it again with this release."
        )
    return model.summaries["watch"]


def _signature(model: Model, landmarks: Tensor) -> Tensor:
    return model.loss.answer(probe(model, landmarks)).mean(0)


def _places(model: Model, x: Tensor, landmarks: Tensor) -> Tensor:
    """Nyström features K(x, L) K(L, L)^(-1/2), scaled to length 1 so that no far-off row outweighs others."""
    values, vectors = torch.linalg.eigh(_similarities(model, landmarks, landmarks))
    root = vectors / (values.clamp(min=0) + 1e-4).sqrt() @ vectors.T
    return torch.nn.functional.normalize(_similarities(model, x, landmarks) @ root, eps=1e-100)


@torch.no_grad()
def _similarities(model: Model, x: Tensor, landmarks: Tensor) -> Tensor:
    """The weighted sum (n, l) of the model's kernels that have distances, each with a diagonal of 1."""
    total = x.new_zeros(len(x), len(landmarks))
    for machine, kernel in model.kernels():
        if kernel.spatial:
            z, marks = kernel.embed_all(x), kernel.embed_all(landmarks)
            total += machine.weight * normalized(kernel, kernel.block(z, marks), z, kernel.diagonal(marks))
    return total
