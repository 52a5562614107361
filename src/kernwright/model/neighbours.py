"""The kernel in which a model measures distances, and how near a row lies to its centers."""

import torch
from torch import Tensor

from kernwright.kernels.base import Kernel
from kernwright.model import Model


def spatial_kernel(model: Model) -> Kernel:
    """The weightiest kernel that has distances, or else the plain embedding of the training rows."""
    if spatial := [pair for pair in model.kernels() if pair[1].spatial]:
        return max(spatial, key=lambda pair: pair[0].weight)[1]
    plain = Kernel()
    plain.prepare(model.kept.data)
    return plain


def closeness(model: Model, x: Tensor) -> Tensor:
    """Each row's largest normalized kernel value, (n,), over the machines whose centers have distances."""
    return torch.stack([m.weight * m.solution.expansion.closeness(x) for m in model.machines]).sum(0)
