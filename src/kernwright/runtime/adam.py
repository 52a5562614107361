"""Adam. Building any optimizer of `torch.optim` imports the compiler, which takes longer than a small fit."""

from collections.abc import Iterable

import torch
from torch import Tensor


class Adam:
    """Kingma and Ba's update, with decoupled weight decay. `step` consumes and clears the gradients."""

    def __init__(
        self, parameters: Iterable[Tensor], *, betas: tuple[float, float] = (0.9, 0.999), decay: float = 0.0
    ) -> None:
        self.slots = [(p, torch.zeros_like(p), torch.zeros_like(p)) for p in parameters]
        self.betas = betas
        self.decay = decay
        self.steps = 0

    @torch.no_grad()
    def step(self, rate: float) -> None:
        self.steps += 1
        first, second = self.betas
        size = rate * (1 - second**self.steps) ** 0.5 / (1 - first**self.steps)
        for parameter, mean, square in self.slots:
            if (gradient := parameter.grad) is None:
                continue
            mean.lerp_(gradient, 1 - first)
            square.mul_(second).addcmul_(gradient, gradient, value=1 - second)
            if self.decay:
                parameter.mul_(1 - rate * self.decay)
            parameter.addcdiv_(mean, square.sqrt().add_(1e-9), value=-size)
            parameter.grad = None
