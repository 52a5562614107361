"""Expected improvement (Jones and others, 1998), for one run and for a batch."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from kernwright.errors import InputError

# A good run is worth this share of its standard deviation too, which explores once no gain is expected.
_CURIOSITY = 1e-5


@dataclass(frozen=True)
class Goal:
    """The highest or the lowest outcome, or the nearest to a `value`."""

    sign: float = 1.0
    value: float | None = None

    @classmethod
    def of(cls, goal: Any) -> "Goal":
        if isinstance(goal, Real) and not isinstance(goal, bool) and math.isfinite(goal):
            return cls(value=float(goal))
        if not isinstance(goal, str) or goal not in ("max", "min"):
            raise InputError(f"goal must be 'max', 'min' or a number to aim at, not {goal!r}.")
        return cls(1.0 if goal == "max" else -1.0)

    def utility(self, outcome: Tensor) -> Tensor:
        """The higher, the better."""
        return self.sign * outcome if self.value is None else -(outcome - self.value).abs()

    def better_than(self, best: float) -> tuple[float, float]:
        """The range of outcomes whose utility beats `best`."""
        if self.value is not None:
            return self.value + best, self.value - best
        return (best, math.inf) if self.sign > 0 else (-math.inf, -best)

    def log_improvement(self, mean: Tensor, variance: Tensor, best: float) -> Tensor:
        """The logarithm of E max(0, utility − best), for normal outcomes. It still ranks hopeless runs."""
        std = variance.clamp(min=1e-300).sqrt()
        if self.value is None:
            return std.log() + _log_excess((self.sign * mean - best) / std)
        # The gain is a triangle about the value, which is the second difference of three hinges.
        lead, width = -(mean - self.value).abs() / std, (-best / std).clamp(min=1e-3)
        near, middle, far = (_log_excess(lead + step * width) for step in (1, 0, -1))
        return std.log() + near + (1 - 2 * (middle - near).exp() + (far - near).exp()).clamp(min=1e-12).log()


def _log_excess(z: Tensor) -> Tensor:
    """log(φ(z) + z Φ(z)), without underflow (Ament and others, 2023)."""
    low, log_density = z.clamp(-1e4, 0), -z.square() / 2 - math.log(2 * math.pi) / 2
    tail = log_density + (low * (math.pi / 2) ** 0.5 * torch.special.erfcx(-low / 2**0.5)).log1p()
    return torch.where(z < 0, tail, (log_density.exp() + z * torch.special.ndtr(z)).log())


def batch(
    goal: Goal, best: float, mean: Tensor, covariance: Tensor, feasible: Tensor, taken: int, count: int
) -> list[int]:
    """The kriging believer (Ginsbourger and others, 2010), after the first `taken` runs, which are pending.

    Each run is taken to turn out as predicted. That removes the doubt about runs like it, and raises the bar.
    """
    covariance, chosen = covariance.clone(), list(range(taken))
    floor = 1e-9 * float(covariance.diagonal().max())
    behind = (best - goal.utility(mean)).clamp(min=0)
    curiosity = math.log(_CURIOSITY) - behind / behind.mean().clamp(min=1e-300)
    for turn in range(taken + count):
        if turn >= taken:
            variance = covariance.diagonal().clamp(min=floor)
            worth = goal.log_improvement(mean, variance, best).logaddexp(curiosity + variance.log() / 2)
            worth = (worth + feasible.log()).nan_to_num(-1e300, neginf=-1e300)
            worth[chosen] = -torch.inf
            chosen.append(int(worth.argmax()))
        run = chosen[turn]
        shared = covariance[run] / (covariance[run, run].clamp(min=0) + floor + 1e-300).sqrt()
        covariance.addr_(shared, shared, alpha=-1)
        if feasible[run] > 0.5:
            best = max(best, float(goal.utility(mean[run])))
    return chosen[taken:]
