"""Sums of kernels, with given or learned weights, and products of kernels."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.kernels.base import Kernel
from kernwright.kernels.combined.base import Several
from kernwright.kernels.gram import Gram


class _SumGram(Gram):
    """Each part uses its own matrix-vector product, which for the leaf kernel is far cheaper than a block."""

    def _parts(self) -> list[Gram]:
        return list(map(Gram.of, self.kernel.parts(), self.kernel.split(self.z)))

    def times(self, coef: Tensor) -> Callable[[Tensor], Tensor]:
        kernel, bound = self.kernel, [part.times(coef) for part in self._parts()]
        return torch.no_grad()(
            lambda a: kernel.combine([apply(u) for apply, u in zip(bound, kernel.split(a), strict=True)])
        )

    def product(self) -> Callable[[Tensor], Tensor]:
        products = [part.product() for part in self._parts()]
        return torch.no_grad()(lambda v: self.kernel.combine([apply(v) for apply in products]))


class Sum(Several, name="sum"):
    """k = Σ_c w_c k_c, which `a + b` and `0.5 * a + b` also make. The weights are not learned.

    Parameters
    ----------
    kernels : sequence of kernels or names
    weights : sequence of float, optional
        Each above 0. Left out, all are 1.
    """

    _gram = _SumGram

    def __init__(self, kernels: Sequence[Kernel | str] = (), weights: Sequence[float] | None = None) -> None:
        super().__init__()
        self.kernels = kernels
        self.weights = weights

    def prepare(self, data: Data) -> None:
        self._weigh(len(self._resolved()))
        super().prepare(data)

    def _weigh(self, count: int) -> None:
        self.log_weights_ = self.positive("weights", torch.ones(count)).requires_grad_(False)

    @staticmethod
    def of(given: list[Kernel], prepared: list[Kernel], weights: list[float], data: Data) -> "Sum":
        """The sum of the `given` kernels, whose copies were `prepared` already on rows like `data`."""
        kernel = Sum(given, weights)
        kernel._weigh(len(given))
        kernel.adopt(prepared, data.x)
        return kernel

    def coefficients(self) -> Tensor:
        """The weights w."""
        return self.log_weights_.exp()

    def combine(self, values: list[Tensor]) -> Tensor:
        terms = [weight * value for weight, value in zip(self.coefficients(), values, strict=True)]
        return sum(terms[1:], terms[0])


class Mixture(Sum, name="mixture"):
    """k = Σ_c w_c k_c with w on the simplex, learned on the support rows together with the parts.

    Parameters
    ----------
    kernels : sequence of kernels or names
    weights : sequence of float, optional
        Each above 0; they are divided by their sum. Left out, they are learned.
    learn : bool
        Take given `weights` only as the starting point.
    """

    def __init__(
        self,
        kernels: Sequence[Kernel | str] = (),
        weights: Sequence[float] | None = None,
        *,
        learn: bool = False,
    ) -> None:
        super().__init__(kernels, weights)
        self.learn = learn

    def prepare(self, data: Data) -> None:
        super().prepare(data)
        x = data.sample(256).x
        with torch.no_grad():  # Each part starts with an equal share of the variance, whatever its scale.
            sizes = torch.stack([part.diagonal(part.embed_all(x)).mean().double() for part in self.parts()])
        self.log_weights_ = self.positive("weights", 1 / torch.where(sizes > 0, sizes, 1.0))

    def coefficients(self) -> Tensor:
        return self.log_weights_.softmax(0)

    def remark(self) -> str:
        shares = zip(self.parts(), self.coefficients().tolist(), strict=True)
        mix = " + ".join(f"{weight:.2f} {part.name}" for part, weight in shares)
        return "; ".join(filter(None, [mix, super().remark()]))


class Product(Several, name="product"):
    """k = Π_c k_c, which `a * b` also makes: rows are alike only if every part finds them so.

    Parameters
    ----------
    kernels : sequence of kernels or names
    """

    def __init__(self, kernels: Sequence[Kernel | str] = ()) -> None:
        super().__init__()
        self.kernels = kernels

    def combine(self, values: list[Tensor]) -> Tensor:
        return math.prod(values[1:], start=values[0])
