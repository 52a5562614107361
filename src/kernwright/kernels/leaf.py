"""The leaf kernel of a boosted ensemble."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import embedding_bag

from kernwright.data.columns.kinds import Feature
from kernwright.data.rows.data import Data
from kernwright.kernels.base import Kernel, Tags
from kernwright.kernels.descent import Schedule
from kernwright.kernels.gram import Gram
from kernwright.linalg.tiles import spans
from kernwright.runtime.parameters import require_count, require_positive
from kernwright.trees.booster import Booster, Ensemble
from kernwright.trees.forest import MAX_LEAVES, Forest

_COMPARED = 300  # Trees that the kernel compares; more add cost and no accuracy.


class _LeafGram(Gram):
    """Multiplies through the sparse matrix of rows by leaves, at a cost of rows × trees."""

    def times(self, coef: Tensor) -> Callable[[Tensor], Tensor]:
        values = self.kernel.incidence(self.z).T @ coef.numpy() / self.z.shape[1]
        return lambda a: torch.from_numpy(self.kernel.incidence(a) @ values)

    def product(self) -> Callable[[Tensor], Tensor]:
        incidence = self.kernel.incidence(self.z)
        return lambda v: torch.from_numpy(incidence @ (incidence.T @ v.numpy() / self.z.shape[1]))


class Leaf(Kernel, name="leaf"):
    """The share of a boosted ensemble's trees in which two rows land in the same leaf.

    It can memorize its labels, so its support score means little. Past 300 trees it compares a selection.

    Parameters
    ----------
    n_trees : int, optional
        Rounds of boosting. Left out, a fifth of the support rows are held out for early stopping. If the rows
        have times, those are whole periods from all over the span.
    max_rounds : int
        The limit on rounds under early stopping.
    max_leaves : int
        Per tree, at most 64.
    max_depth : int, optional
    learning_rate : float
    min_rows : int
        The fewest rows in a leaf.
    l2 : float
        The L2 penalty on a leaf's value.
    column_share : float
        The fraction of the features sampled at each split.
    random_splits : bool
        Draw each candidate threshold at random, as extremely randomized trees do.
    """

    spatial = False
    tags = Tags(grows_trees=True)
    _gram = _LeafGram

    def __init__(
        self,
        n_trees: int | None = None,
        *,
        max_rounds: int = 1500,
        max_leaves: int = 32,
        max_depth: int | None = None,
        learning_rate: float = 0.05,
        min_rows: int = 3,
        l2: float = 3.0,
        column_share: float = 0.5,
        random_splits: bool = False,
    ) -> None:
        super().__init__()
        self.n_trees = n_trees
        self.max_rounds = max_rounds
        self.max_leaves = max_leaves
        self.max_depth = max_depth
        self.learning_rate = learning_rate
        self.min_rows = min_rows
        self.l2 = l2
        self.column_share = column_share
        self.random_splits = random_splits

    def booster(self) -> Booster:
        """The booster for these parameters, after validating them."""
        require_count(self, "max_leaves", 2, MAX_LEAVES)
        require_count(self, "min_rows")
        require_count(self, "max_rounds")
        require_positive(self, "learning_rate", 1)
        require_positive(self, "l2")
        require_positive(self, "column_share", 1)
        for name in ("n_trees", "max_depth"):
            if getattr(self, name) is not None:
                require_count(self, name)
        return Booster(**self.get_params())

    def prepare(self, data: Data) -> None:
        self._adopt(self.booster().grow(data), data)

    def fit(self, data: Data, schedule: Schedule) -> float:
        """Regrow the trees on these rows. The ridge is a placeholder, since the trees memorize the rows."""
        self._adopt(self.booster().regrow(self.trees_, data), data)
        return 1.0

    def _adopt(self, trees: Ensemble, data: Data) -> None:
        forest, outputs = trees.forest, data.y.shape[1]
        stride = max(1, len(forest) // _COMPARED) if outputs <= 1 + (data.labels is not None) else 1
        self.trees_: Ensemble = trees
        self.compared_: Forest = forest.take(np.arange(len(forest))[::stride][: max(_COMPARED, 20 * outputs)])

    def width(self, features: Sequence[Feature]) -> int:
        return 4 * _COMPARED  # A byte per tree, but products index the leaves both ways in int64.

    def embed(self, x: Tensor) -> Tensor:
        return torch.from_numpy(self.compared_.leaves(x.numpy()))

    def _slots(self, z: Tensor) -> Tensor:
        """Leaves numbered across all trees."""
        return z.int() + torch.arange(z.shape[1], dtype=torch.int32) * self.max_leaves

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return self.block(a, b)

    def block(self, a: Tensor, b: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
        out, slots = torch.empty(len(a), len(b), dtype=dtype), self._slots(a)
        for columns in spans(len(b), 64):
            members = torch.zeros(b.shape[1] * self.max_leaves, columns.stop - columns.start)
            members.scatter_(0, self._slots(b[columns]).long().T, 1.0)
            out[:, columns] = embedding_bag(slots, members, mode="sum")
        return out.div_(a.shape[1])

    def diagonal(self, z: Tensor) -> Tensor:
        return torch.ones(len(z), dtype=torch.float64)

    def incidence(self, z: Tensor) -> csr_array:
        """The sparse 0/1 matrix F of rows by leaves, with K = F Fᵀ / trees."""
        n, trees = z.shape
        parts = (np.ones(n * trees), self._slots(z).numpy().ravel(), np.arange(n + 1) * trees)
        return csr_array(parts, shape=(n, trees * self.max_leaves))
