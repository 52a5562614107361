"""The drift test's reference: means and covariances of bounded features ("scores") of the training rows."""

from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np
import torch
from scipy.sparse import csr_array
from sklearn.feature_extraction import FeatureHasher
from sklearn.utils import murmurhash3_32
from torch import Tensor

from kernwright.data.columns.payloads import ENTRY, NUMBER, joined, look_up
from kernwright.data.columns.texts import words_in
from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.explain.effects import column_importances
from kernwright.kernels.gram import normalized
from kernwright.model import Model
from kernwright.model.extrapolation import TimeFeatures
from kernwright.model.outline import Outline, column_masks, probe, schema_rows
from kernwright.model.variants import routed_raw
from kernwright.runtime.cache import remembered
from kernwright.runtime.records import record

_MOST_ROWS = 5_000
_LANDMARKS = 24
_MOST_COLUMNS, _LINKED_COLUMNS = 100, 8
_MOST_LEVELS, _LINKED_LEVELS = 12, 3
_BUCKETS = 16  # Of a count sketch.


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
        """The moments of the scores divided by `unit` (k,)."""
        return Moments(self.mean / unit, self.covariance / unit.outer(unit))


@record("sighting")
@dataclass(frozen=True, eq=False)
class RowSummary:
    """The moments of a set of rows, for each part of the test."""

    rows: int
    kernel: Moments  # Of their Nyström features in the model's kernel; all 0, if it has only trees.
    predictions: Moments
    columns: tuple[Moments, ...]  # Of each tested column's `DriftReference.scores`.
    links: tuple[Moments, ...]  # Of the products of two columns' scores, for each of `DriftReference.links`.


@record("watch")
@dataclass(frozen=True, eq=False)
class DriftReference:
    """The map from rows to scores, and the moments of the training rows' scores. It holds no row."""

    columns: tuple[str, ...]  # The most important first.
    importances: Tensor  # (c,)
    quantiles: Tensor  # (d, 64) of each feature, with NaN last
    frozen: Tensor  # (d,) masks the features that move with time, which are held constant
    landmarks: Tensor  # (l, d) synthetic rows
    signature: Tensor  # What `signature_of` gave when this was fitted.
    training: RowSummary | None = None
    fences: dict[int, Tensor] = field(default_factory=dict)  # By feature: (2,) the bounds for outliers.
    sketches: dict[int, Tensor] = field(default_factory=dict)  # By feature: each bucket's mean and deviation.
    with_exposure: bool = False  # Whether the predictions were multiplied by each row's exposure.

    @classmethod
    def fit(cls, model: Model, data: Data, predicted: Tensor | None = None) -> "DriftReference":
        """Fit to the training rows. `predicted` replaces the model's own predictions for them.

        Columns that increase with time are left out, as are a forecaster's lag features.
        """
        features = model.schema.features
        clocks = TimeFeatures.fit(replace(data, x=schema_rows(model, data), features=features))
        timed = {features[j].column for j in clocks.features.tolist()}
        timed |= {column.name for column in model.schema.fitted if column.kind == "derived"}
        data, masks = data.sample(_MOST_ROWS), column_masks(model)
        outline = Outline.fit(schema_rows(model, data))
        # A row-free model's stored outline has no texts or vectors, so it would give them no importance.
        outlined = model if model.training else replace(model, summaries={"outline": outline})
        shares = column_importances(outlined)
        columns = sorted((it for it in masks if it not in timed), key=lambda it: -shares[it])[:_MOST_COLUMNS]
        importances = torch.tensor([shares[name] for name in columns], dtype=torch.float64)
        outline = model.summaries.get("outline") or outline
        frozen, landmarks = torch.tensor([it.column in timed for it in features]), outline.draw(_LANDMARKS)
        landmarks = torch.where(frozen, landmarks[0], landmarks)
        signature = signature_of(model, landmarks)
        made = cls(tuple(columns), importances, outline.quantiles, frozen, landmarks, signature)
        for j, feature in enumerate(features):
            if feature.column in columns and (feature.payload or not feature.levels):
                values = _numbers(model, j, data.x)
                if len(values := values[~values[:, -1].isnan()]):
                    made.fences[j] = _fences(values[:, -1])
                    if feature.payload:
                        made.sketches[j] = torch.stack([values.mean(0), values.std(0, correction=0)])
        if predicted is None:
            predicted = model.loss.answer(routed_raw(model, data.x))
            predicted = predicted if data.exposure is None else predicted * data.exposure[:, None]
        # The training rows' own target encodings leave out their labels, and so resemble those of new rows.
        seen = made.summarize(model, data.x, predicted)
        if data.task.copies and data.groups is not None:  # Duplicates lower the effective sample size.
            seen = replace(seen, rows=int(len(data) / cluster_size(data.groups)))
        return replace(made, training=seen, with_exposure=data.exposure is not None)

    @property
    def links(self) -> list[tuple[int, int]]:
        """The pairs of `columns` whose association is tested."""
        return list(combinations(range(min(len(self.columns), _LINKED_COLUMNS)), 2))

    def summarize(self, model: Model, x: Tensor, predicted: Tensor) -> RowSummary:
        """The moments of encoded rows and their predictions. O(n) kernel values for each landmark."""
        d, columns, leading = len(self.frozen), [], []
        x = torch.cat([torch.where(self.frozen, self.landmarks[0], x[:, :d]), x[:, d:]], 1)
        kernel = Moments.of(_nystrom_features(model, x, model.encoder(self.landmarks)))
        kernel = replace(kernel, covariance=kernel.covariance.float())  # It is most of a small model's file.
        for features in self.features(model):
            columns.append(torch.cat([self.scores(model, j, x) for j in features], 1))
            first = columns[-1][:, : max(1, min(_LINKED_LEVELS, len(self.levels(model, features[0]))))]
            leading.append(first - first.mean(0))
        links = ((leading[i][:, :, None] * leading[j][:, None]).flatten(1) for i, j in self.links)
        own, linked = (tuple(map(Moments.of, it)) for it in (columns, links))
        return RowSummary(len(x), kernel, Moments.of(predicted), own, linked)

    def features(self, model: Model) -> list[list[int]]:
        """The feature indices of each of the `columns`."""
        masks = column_masks(model)
        return [masks[name].nonzero()[:, 0].tolist() for name in self.columns]

    def levels(self, model: Model, feature: int) -> Tensor:
        """A category's common codes, or none for a number. Rare levels are pooled with unseen ones."""
        codes, counts = self.quantiles[feature].nan_to_num(-1).unique(return_counts=True)
        most = _MOST_LEVELS if model.schema.features[feature].levels else 0
        return codes[(codes >= 0) & (counts > 1)][:most]

    def scores(self, model: Model, feature: int, x: Tensor) -> Tensor:
        """A clipped sketch, one-hot levels or three Legendre polynomials of the rank; then a missing flag."""
        values, quantiles = x[:, feature], self.quantiles[feature]
        gaps = values.isnan()[:, None]
        if feature in self.sketches:
            mean, deviation = self.sketches[feature]
            standard = (_numbers(model, feature, x) - mean) / deviation.clamp(min=1e-9 * mean[-1])
            return torch.cat([standard.nan_to_num().clamp(-4, 4) / 4, gaps], 1)
        if model.schema.features[feature].levels:
            common = values[:, None] == self.levels(model, feature)
            return torch.cat([common, ~common.any(1, keepdim=True) & ~gaps, gaps], 1).double()
        known = quantiles[~quantiles.isnan()]
        below = torch.searchsorted(known, values.contiguous())
        through = torch.searchsorted(known, values.contiguous(), right=True)
        u = ((below + through).double() / max(1, len(known)) - 1)[:, None]
        return torch.cat([torch.cat([u, 1.5 * u**2 - 0.5, 2.5 * u**3 - 1.5 * u], 1) * ~gaps / 2, gaps], 1)

    def remoteness(self, model: Model, features: list[int], x: Tensor) -> Tensor:
        """Each row's largest distance from the centre over `features`, (n,), scaled to be 1 at a fence."""
        found = x.new_zeros(len(x))
        for j in self.fences.keys() & features:
            low, high = self.fences[j]
            found = found.fmax((2 * _numbers(model, j, x)[:, -1] - low - high).abs() / (high - low))
        return found


@remembered
def reference_of(model: Model) -> DriftReference:
    """The model's reference: computed from its rows, or stored if it keeps none."""
    if model.training is not None:
        return DriftReference.fit(model, model.training.data)
    if "watch" not in model.summaries:
        raise InputError(
            "drift needs the training rows or a summary of them, and this model has neither. "
            "Fit or compress it again with this release."
        )
    return model.summaries["watch"]


def signature_of(model: Model, landmarks: Tensor) -> Tensor:
    """The mean prediction at the landmarks, (t,). An edit to the model moves it."""
    return model.loss.answer(probe(model, landmarks)).mean(0)


def cluster_size(groups: Tensor) -> float:
    """The mean, over rows, of the size of a row's group."""
    return float(groups.unique(return_counts=True)[1].square().sum() / len(groups))


def _numbers(model: Model, feature: int, x: Tensor) -> Tensor:
    """A number, (n, 1); or the count sketch (Charikar and others, 2002) of a text, a vector or a sparse row.

    A sketch adds up the words or entries in a few buckets, with random signs, and ends with their norm.
    """
    if not (own := model.schema.features[feature]).payload:
        return x[:, feature, None]
    contents = [each.content for each in look_up(x[:, feature].numpy())]
    if own.role == "words":
        words = (words_in(each.decode()) for each in contents)
        sketch = FeatureHasher(_BUCKETS, input_type="string").transform(words).toarray()
    else:
        entries, bounds = joined(contents, ENTRY if own.role == "sparse" else NUMBER)
        if own.role == "sparse":
            keys, entries = entries["column"], entries["value"]
        else:
            keys = np.arange(len(entries)) - bounds[:-1].repeat(np.diff(bounds))
        signed = np.where(murmurhash3_32(keys.astype(np.int32)) < 0, -entries, entries)
        sketch = csr_array((signed, keys % _BUCKETS, bounds), (len(x), _BUCKETS)).toarray()
    found = torch.from_numpy(np.c_[sketch, np.linalg.norm(sketch, axis=1)])
    return found.masked_fill(x[:, feature, None].isnan(), torch.nan)


def _fences(values: Tensor) -> Tensor:
    """Outlier bounds half a range past each end of the values, rounded outward so that they reveal no row."""
    low, high = values.aminmax()
    span = high - low if high > low else high.abs().clamp(min=1)
    step = (span / 16).log2().floor().exp2()
    return torch.stack([((low - span / 2) / step).floor(), ((high + span / 2) / step).ceil()]) * step


def _nystrom_features(model: Model, x: Tensor, landmarks: Tensor) -> Tensor:
    """K(x, L) K(L, L)^(-1/2), with rows normalized to length 1 so that no outlier dominates."""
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
