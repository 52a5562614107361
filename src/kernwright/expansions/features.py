"""One term per random feature."""

from dataclasses import dataclass

import torch
from torch import Tensor

from kernwright.expansions.base import Expansion
from kernwright.kernels.base import Kernel, device_for
from kernwright.kernels.radial.waves import Waves
from kernwright.runtime.records import record


@record("feature_expansion")
@dataclass(frozen=True, eq=False)
class FeatureExpansion(Expansion):
    """One term per random feature. It has no centers."""

    kernel: Kernel
    waves: Waves
    coef: Tensor  # (m, t)

    def device(self) -> torch.device:
        return device_for(self.kernel)

    def _sum(self, x: Tensor) -> Tensor:
        return self.waves(self.kernel.embed_all(x)) @ self.coef
