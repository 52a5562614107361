"""Random Fourier features φ, with E[φ(z)·φ(z')] = k(z, z') (Rahimi and Recht, 2007)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from kernwright.kernels.base import Kernel
from kernwright.kernels.radial.base import Radial
from kernwright.runtime.records import record

_HIGHEST_RATE = 1e12  # At higher frequencies a feature is pure noise, and its phase is lost to rounding.


@record("waves")
@dataclass(frozen=True, eq=False)
class Waves:
    """φ_j(z) = √(2/m) cos(ω_j·z + phase_j), times one linear function of z for each of the `factors`.

    The factors' variance grows with a row's norm, so that norm is first clipped to `reach`.
    """

    frequencies: Tensor  # (e, m)
    phases: Tensor  # (m,)
    factors: Tensor | None = None  # (k, e + 1, m) slopes, then an offset
    reach: float = math.inf

    def __call__(self, z: Tensor) -> Tensor:
        if self.reach < math.inf:
            z = z * (self.reach / z.norm(dim=1, keepdim=True).clamp(min=1e-300)).clamp(max=1)
        values = torch.addmm(self.phases, z, self.frequencies).cos_().mul_(math.sqrt(2 / len(self.phases)))
        for factor in () if self.factors is None else self.factors:
            values *= torch.addmm(factor[-1], z, factor[:-1])
        return values


def gaussian_waves(rates: Tensor, width: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """For each rate s, a frequency and a phase of the kernel exp(-s |z - z'|²)."""
    directions = torch.randn(width, len(rates), generator=generator, dtype=torch.float64)
    phases = 2 * math.pi * torch.rand(len(rates), generator=generator, dtype=torch.float64)
    return directions * (2 * rates.clamp(max=_HIGHEST_RATE)).sqrt(), phases


def has_waves(kernel: Kernel) -> bool:
    """Whether the kernel is plainly radial, or draws its own features by `waves(z, count, generator)`."""
    return hasattr(kernel, "waves") or type(kernel).forward is Radial.forward


@torch.no_grad()
def draw_waves(kernel: Kernel, z: Tensor, count: int, generator: torch.Generator) -> Waves:
    """`count` random features of a prepared kernel, for embedded rows like `z`."""
    if isinstance(kernel, Radial) and not hasattr(kernel, "waves"):
        rates = _stable(float(kernel.exponent()) / 2, count, generator)
        return Waves(*gaussian_waves(rates, z.shape[1], generator))
    return getattr(kernel, "waves")(z, count, generator)  # noqa: B009 (a module's attributes are typed as tensors)


def _stable(index: float, count: int, generator: torch.Generator) -> Tensor:
    """Sample the one-sided stable law, for which E[exp(-s d²)] = exp(-d^(2 × index)), by Kanter's formula."""
    if index >= 1:
        return torch.ones(count, dtype=torch.float64)
    first, second = torch.rand(2, count, generator=generator, dtype=torch.float64).clamp(1e-12, 1 - 1e-12)
    angle, wait = math.pi * first, -second.log()
    log_rate = (index * angle).sin().log() - angle.sin().log() / index
    return (log_rate + (1 - index) / index * (((1 - index) * angle).sin() / wait).log()).exp()
