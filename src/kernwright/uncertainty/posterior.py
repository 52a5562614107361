"""A model's leading kernel, read as a Gaussian process (Rasmussen and Williams, 2006, section 2.2)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.kernels.base import Kernel
from kernwright.linalg.leave_one_out import jittered_cholesky
from kernwright.losses import loss_for
from kernwright.model import Model
from kernwright.runtime.cache import remembered

#: The rows that condition the variance of a single prediction, and those that condition a covariance.
MARGINAL_ROWS, JOINT_ROWS = 192, 2_000


@dataclass(frozen=True)
class Posterior:
    """cov(a, b) = k(a, b) - k(a, Z) (K + ridge)⁻¹ k(Z, b), in the kernel's own units.

    On a large table Z is a sample, whose ridge is cut so that it counts for all the rows.
    """

    kernel: Kernel
    x: Tensor  # (m, d) encoded rows,
    z: Tensor  # (m, e) and embedded
    lower: Tensor  # (m, m) the Cholesky factor of K + ridge
    noise: float  # The variance of one more observation.

    @classmethod
    @torch.no_grad()
    def of(cls, model: Model, rows: Data, most: int) -> "Posterior | None":
        """Given at most `most` of the `rows`. None if the model has no kernel that can be factored."""
        if not (kernels := model.kernels()) or not len(rows):
            return None
        machine, kernel = max(kernels, key=lambda pair: pair[0].weight)
        some = rows.sample(most)
        z, weight = kernel.embed_all(some.x), loss_for(rows).working(some).weights()
        gram = kernel.block(z, z)
        noise = max(machine.alpha / float(weight.mean()), 1e-10 * float(gram.diagonal().mean()), 1e-300)
        lower = jittered_cholesky(gram, noise * len(some) / len(rows) * weight.mean() / weight)
        return None if lower is None else cls(kernel, some.x, z, lower, noise)

    @torch.no_grad()
    def _explained(self, z: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.lower, self.kernel.block(self.z, z), upper=False)

    @torch.no_grad()
    def variance(self, x: Tensor) -> Tensor:
        """Of the function, without the noise, at encoded rows: (n,)."""
        if not len(x):
            return x.new_zeros(0)
        z = self.kernel.embed_all(x)
        return (self.kernel.diagonal(z) - self._explained(z).square().sum(0)).clamp(min=0)

    @torch.no_grad()
    def covariance(self, a: Tensor, b: Tensor) -> Tensor:
        """Of the function between encoded rows, (n, m)."""
        a, b = self.kernel.embed_all(a), self.kernel.embed_all(b)
        return self.kernel.block(a, b) - self._explained(a).T @ self._explained(b)

    def draws(self, x: Tensor, count: int, generator: torch.Generator) -> Tensor:
        """Standard normal draws (n, count) with the correlations of new observations at the rows `x`.

        Past 2,000 rows, they are correlated only through that many of them.
        """
        anchors = x[torch.randperm(len(x), generator=generator)[:JOINT_ROWS]]
        values, vectors = torch.linalg.eigh(self.covariance(anchors, anchors))
        kept = values > 1e-8 * values[-1].clamp(min=self.noise)
        whitening, parts = vectors[:, kept] / values[kept].sqrt(), []
        shared = torch.randn(int(kept.sum()), count, generator=generator, dtype=x.dtype)
        for rows in x.split(JOINT_ROWS):
            loadings = self.covariance(rows, anchors) @ whitening
            loadings /= (self.variance(rows) + self.noise).sqrt()[:, None]
            own = (1 - loadings.square().sum(1, keepdim=True)).clamp(min=0).sqrt()
            noise = torch.randn(len(rows), count, generator=generator, dtype=x.dtype)
            parts.append(loadings @ shared + own * noise)
        return torch.cat(parts)


@remembered
def posterior_of(model: Model, most: int = MARGINAL_ROWS) -> Posterior | None:
    """The posterior given the training rows, if the model keeps them."""
    return None if model.training is None else Posterior.of(model, model.training.solved, most)
