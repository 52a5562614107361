"""The kernels on texts and on vectors, and how they are joined with the other columns."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from sklearn.utils.extmath import row_norms, safe_sparse_dot
from torch import Tensor

from kernwright.data.columns.kinds import Feature
from kernwright.data.columns.levels import COMMON
from kernwright.data.columns.payloads import NOTHING, Payload, look_up
from kernwright.data.names import listing
from kernwright.data.rows.data import Data
from kernwright.kernels.base import Kernel, Tags, zeros
from kernwright.kernels.descent import Schedule
from kernwright.kernels.gram import Gram
from kernwright.kernels.labels import narrowed
from kernwright.kernels.radial.base import decay
from kernwright.kernels.radial.metric import Metric
from kernwright.kernels.text.readers import DenseReader, Matrix, Reader, SparseReader, Vocabulary
from kernwright.linalg.neighbours import squared_distances
from kernwright.runtime.parameters import require_count

_PRODUCTS_UP_TO = 9_600  # Support rows: four fifths of what the exact solve takes.
_SCHEDULE = Schedule(steps=40, rate=0.15, likelihood=True, warm_up=0.75)
_FEW_ROWS = 1_500  # On so few, a shorter descent does as well.
_SHORT_SCHEDULE = replace(_SCHEDULE, steps=30, batch=288)
_READ_ROWS = 50_000  # The most rows that a reader is fitted on.
_TABULATED_UP_TO = 1_500  # Rows. On so few, one table of all products costs less than those of the batches.
_RAMPS = 8
_LONG, _RIDGE_GROWTH = 256, 6.0
SOFTENING = 1e-6  # Added to a squared distance, so that a fractional power is differentiable at 0.
_PRIOR = 1.5  # The prior standard deviation of each gain's logarithm.


class _Column(NamedTuple):
    """Some rows' vectors in one column: the distinct ones, and which of them each row has."""

    keys: Tensor  # Sorted.
    vectors: Matrix
    of_row: Tensor
    table: Tensor | None = None  # The vectors' inner products, while learning on few rows.

    def norms(self) -> Tensor:
        return torch.from_numpy(row_norms(self.vectors, squared=True))[self.of_row]

    def products(self, other: "_Column") -> Tensor:
        return torch.from_numpy(safe_sparse_dot(self.vectors, other.vectors.T, dense_output=True))

    def against(self, other: "_Column") -> Tensor:
        distinct = self.products(other) if self.table is None else self.table
        return distinct.gather(1, other.of_row.expand(len(distinct), -1)).index_select(0, self.of_row)

    def times(self, slopes: Tensor) -> Tensor:
        return torch.from_numpy(self.vectors @ slopes.numpy())[self.of_row]

    def summed(self, coef: Tensor) -> Tensor:
        totals = coef.new_zeros(self.vectors.shape[0], coef.shape[1]).index_add_(0, self.of_row, coef)
        return torch.from_numpy(self.vectors.T @ totals.numpy())


class _JoinedGram(Gram):
    """Without products the kernel is linear in its terms, so multiplying costs one pass over the rows."""

    def times(self, coef: Tensor) -> Callable[[Tensor], Tensor]:
        if self.kernel.products_:
            return super().times(coef)
        return partial(self.kernel.weigh, slopes=self.kernel.slopes(self.z, coef))

    def product(self) -> Callable[[Tensor], Tensor]:
        if self.kernel.products_:
            return super().product()
        columns, u, _ = self.kernel._split(self.z)
        return lambda v: _weighed(columns, u, self.kernel._slopes(columns, u, v))


class Joined(Kernel):
    """k(x, x') = Σ_c a_c t_c·t'_c + u·u' + g exp(-(Σ_c b_c |t_c - t'_c|² + |z - z'|²)^(p/2))

    t_c is the vector that a subclass's `reader` gives column c. u and z encode the other columns: additive
    curves, and the metric kernel's embedding. The last term, switched by `products`, models interactions
    between texts and other columns. Without it the kernel is linear, and K v costs one pass over the rows. An
    embedded row is [the keys of its payloads, u, z].
    """

    portable = False
    spatial = False
    _gram = _JoinedGram
    _tabulated: Sequence[_Column] = ()
    products: bool | None

    def reader(self, feature: Feature, payloads: list[Payload]) -> Reader:
        """Fit the vectorizer of one column to the support rows' payloads (their texts or vectors)."""
        raise NotImplementedError

    def without_rows(self) -> Self:
        """A linear copy that ignores rare terms, so that its solution can be stored without the rows."""
        twin = copy.deepcopy(self).set_params(products=False)
        rows = twin.get_params().get("min_rows")
        return twin.set_params(min_rows=max(rows, COMMON)) if isinstance(rows, int) else twin

    def prepare(self, data: Data) -> None:
        own = [j for j, feature in enumerate(data.features) if feature.role in self.tags.reads]
        some = data.sample(_READ_ROWS).x.numpy()
        self.readers_ = [self.reader(data.features[j], look_up(some[:, j])) for j in own]
        self.columns_ = [data.features[j].column for j in own]
        # Drop the other features derived from a text, as redundant. Keys stay, so that one is always left.
        worded = {data.features[j].column for j in own if data.features[j].role == "words"}
        others = [j for j, it in enumerate(data.features) if it.payload or it.column not in worded]
        self.keys_, self.features_ = torch.tensor(own, dtype=torch.int64), torch.tensor(others)
        self.metric_ = Metric(n_ramps=_RAMPS)
        self.metric_.prepare(narrowed(data, others))
        self.centre_ = self.metric_.ramps_(torch.from_numpy(some[:4_000, others])).mean(0)
        self.products_ = len(data) <= _PRODUCTS_UP_TO if self.products is None else bool(self.products)
        self.metric_.requires_grad_(self.products_)
        self.log_gains_, self.log_curves_ = zeros(2, len(own)), zeros(len(others))
        self.log_levels_ = zeros(2)  # The log amplitudes of the additive and the interaction terms.

    def fit(self, data: Data, schedule: Schedule) -> float:
        """Maximize the marginal likelihood, whose optimum carries over from a batch to the whole table."""
        schedule = replace(_SCHEDULE if len(data) > _FEW_ROWS else _SHORT_SCHEDULE, ridge=schedule.ridge)
        if len(data) <= _TABULATED_UP_TO:
            columns = self._split(self.embed_all(data.x))[0]
            self._tabulated = [it._replace(table=it.products(it)) for it in columns]
        try:
            ridge = super().fit(data, schedule)
        finally:
            self._tabulated = ()
        # In a batch, terms unique to one row act as an implicit ridge. The whole table needs an explicit one.
        length = sum(reader(np.array([NOTHING])).shape[1] for reader in self.readers_)
        if schedule.ridge is None and length > _LONG:
            ridge *= min(_RIDGE_GROWTH, max(1.0, 2 * len(data) / _SCHEDULE.batch))
        return ridge

    def embed(self, x: Tensor) -> Tensor:
        rest = x[:, self.features_]
        curves = (self.metric_.ramps_(rest) - self.centre_) * self.curve_gains()
        places = [self.metric_.embed(rest)] if self.products_ else []
        return torch.cat([x[:, self.keys_].nan_to_num(NOTHING), curves, *places], 1)

    def curve_gains(self) -> Tensor:
        """What each ramp of the other columns is multiplied by in u."""
        ramps = self.metric_.ramps_
        gains = (self.log_curves_[ramps.feature] + self.log_levels_[0]).exp()
        return gains * (0.3 * ramps.heights / len(self.features_)).sqrt()

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        (ours, u, z) = left = self._split(a)
        (theirs, v, w) = left if a is b else self._split(b)
        added, mixed = self.gains()
        total = u @ v.T
        squared = squared_distances(z, w).add_(SOFTENING) if self.products_ else total
        for one, other, gain, reach in zip(ours, theirs, added, mixed, strict=True):
            alike = one.against(other)
            total.addcmul_(alike, gain)
            if self.products_:
                squared.addcmul_((one.norms()[:, None] + other.norms()).sub_(alike, alpha=2), reach)
        return self._with_products(total, squared)

    @torch.no_grad()
    def diagonal(self, z: Tensor) -> Tensor:
        columns, u, _ = self._split(z)
        total = self._with_products(u.square().sum(1), u.new_tensor(SOFTENING))
        return sum((gain * it.norms() for it, gain in zip(columns, self.gains()[0], strict=True)), total)

    def _with_products(self, total: Tensor, squared: Tensor) -> Tensor:
        """Add the formula's last term to `total`, if it is switched on."""
        if self.products_:
            total.addcmul_(decay(squared, self.metric_.exponent() / 2), (2 * self.log_levels_[1]).exp() / 2)
        return total

    def _split(self, z: Tensor) -> tuple[list[_Column], Tensor, Tensor]:
        start, end = len(self.keys_), len(self.keys_) + len(self.centre_)
        columns = [self._column(c, keys) for c, keys in enumerate(z.detach()[:, :start].T.contiguous())]
        return columns, z[:, start:end], z[:, end:]

    def _column(self, c: int, keys: Tensor) -> _Column:
        if self._tabulated:
            return self._tabulated[c]._replace(of_row=torch.searchsorted(self._tabulated[c].keys, keys))
        distinct, of_row = keys.unique(return_inverse=True)
        return _Column(distinct, self.readers_[c](distinct.numpy()), of_row)

    def gains(self) -> tuple[Tensor, Tensor]:
        """Each column's a and b."""
        gains = (2 * self.log_gains_).exp() / max(1, len(self.keys_))
        return gains[0], 0.3 * gains[1]

    @torch.no_grad()
    def slopes(self, centers: Tensor, coef: Tensor) -> tuple[Tensor, ...]:
        """Without products: the primal weights of K(z, centers) @ coef, for each column's terms and for u."""
        return self._slopes(*self._split(centers)[:2], coef)

    @torch.no_grad()
    def weigh(self, z: Tensor, slopes: Sequence[Tensor]) -> Tensor:
        """The linear predictor of embedded rows, given the primal weights `slopes`."""
        return _weighed(*self._split(z)[:2], slopes)

    def _slopes(self, columns: list[_Column], u: Tensor, coef: Tensor) -> tuple[Tensor, ...]:
        gains = self.gains()[0].detach()
        return (*(gain * it.summed(coef) for it, gain in zip(columns, gains, strict=True)), u.T @ coef)

    def penalty(self) -> Tensor:
        gains = torch.cat([self.log_gains_.ravel(), self.log_curves_, self.log_levels_])
        return self.metric_.penalty() + 0.5 * (gains / _PRIOR).square().sum()

    def width(self, features: Sequence[Feature]) -> int:
        return 2 * super().width(features) + _RAMPS * sum(not feature.levels for feature in features)

    def remark(self) -> str:
        return f"reads {listing(self.columns_, 3)}" if self.columns_ else "found no column to read"


class Words(Joined, name="words"):
    """Compares texts by the cosine of their TF-IDF, together with the other columns.

    It reads free text and categories of many spelled-out levels. The terms are word unigrams and bigrams, and
    in short texts character 3- and 4-grams, which tolerate misspelling. `Joined` has the formula.

    Parameters
    ----------
    max_terms : int
        The most terms to keep for a column. The commonest stay.
    min_rows : int
        The fewest rows that must hold a term.
    products : bool, optional
        False leaves only the sum, whose cost is linear in the rows. Left out, it is true up to 12,000 rows.
    """

    tags = Tags(reads=("words",))

    def __init__(self, *, max_terms: int = 100_000, min_rows: int = 2, products: bool | None = None) -> None:
        super().__init__()
        self.max_terms = max_terms
        self.min_rows = min_rows
        self.products = products

    def reader(self, feature: Feature, payloads: list[Payload]) -> Reader:
        require_count(self, "max_terms")
        require_count(self, "min_rows")
        return Vocabulary.fit(payloads, self.max_terms, self.min_rows)


class Vectors(Joined, name="vectors"):
    """Compares vectors, or the rows of a sparse matrix, each as one thing, together with the other columns.

    `Joined` has the formula. A sparse matrix is never made dense.

    Parameters
    ----------
    products : bool, optional
        False leaves only the sum, whose cost is linear in the rows. Left out, it is true up to 12,000 rows.
    min_rows : int
        A column of a sparse matrix is used if so many rows have a value in it.
    """

    tags = Tags(reads=("vector", "sparse"))

    def __init__(self, *, products: bool | None = None, min_rows: int = 1) -> None:
        super().__init__()
        self.products = products
        self.min_rows = min_rows

    def reader(self, feature: Feature, payloads: list[Payload]) -> Reader:
        require_count(self, "min_rows")
        readings = [each.content for each in payloads]
        if feature.role == "sparse":
            return SparseReader.fit(readings, self.min_rows)
        return DenseReader.fit(readings)


def _weighed(columns: list[_Column], u: Tensor, slopes: Sequence[Tensor]) -> Tensor:
    return sum((it.times(own) for it, own in zip(columns, slopes[:-1], strict=True)), u @ slopes[-1])
