"""`fusion="kernels"`: one member whose kernel is a convex sum, K = Σ w K (multiple kernel learning)."""

from dataclasses import dataclass, replace
from typing import Self

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.fit import mixing
from kernwright.fit.members import KernelMember, Member
from kernwright.fit.risk import Problem, default_alphas, in_sample_leak
from kernwright.kernels.base import Kernel
from kernwright.kernels.composite import Sum
from kernwright.kernels.labels import built_on
from kernwright.model.ledger import FUSED
from kernwright.solvers import auto
from kernwright.solvers.distillation import restatable

_WEIGHING_ROWS = 1_200  # Behind the choice of weights, whose cost grows with their cube.
_JUDGING_ROWS = 2_000


@dataclass(frozen=True, kw_only=True, eq=False)
class SumMember(KernelMember):
    """Learns its `parts`, and then their weights and its ridge: by SURE, or on rows that they did not see."""

    parts: tuple[KernelMember, ...]
    criterion: str
    weights: tuple[float, ...] = ()

    def learn(self, support: Data) -> Self:
        kept, held = map(support.take, support.holdout(_JUDGING_ROWS))
        by_sure = self.criterion == "sure" or not len(held)
        seen = support if by_sure else kept
        parts = [part.learn(seen) for part in self.parts]
        problems = [Problem.of(part.kernel, seen.sample(_WEIGHING_ROWS), held) for part in parts]
        unit = float(support.weights().mean())
        alphas = default_alphas(unit, 16, 1)
        if (
            self.alpha is not None
        ):  # A ridge of 0 cannot be searched, so the weights are chosen just above it.
            alphas = alphas.new_tensor([max(self.alpha, 1e-8 * unit)])
        choice = mixing.choose(problems, alphas, "sure" if by_sure else "query")
        weights = tuple(choice.weights.tolist())
        used = [k for k, weight in enumerate(weights) if weight]
        kernel = Sum.of(
            [self.parts[k].kernel for k in used],
            [parts[k].kernel if by_sure else parts[k].relearn(support, anew=True).kernel for k in used],
            [weights[k] / problems[k].size for k in used],
            support,
        )
        leaks = [part.name for part in parts if built_on(part.kernel) is not None]
        warning = (
            f"{in_sample_leak(*leaks)} Use criterion='query'." if leaks and self.criterion == "sure" else ""
        )
        ridge = choice.alpha if self.alpha is None else self.alpha
        return replace(self, kernel=kernel, ridge=ridge, weights=weights, warning=warning)

    def shares(self) -> dict[str, float]:
        return {part.name: weight for part, weight in zip(self.parts, self.weights, strict=True)}


def fused_kernels(members: list[Member], criterion: str) -> list[Member]:
    """Each kernel alone, for its line of the ledger, and then the one member that ships: their sum."""
    parts = [each for each in members if isinstance(each, KernelMember)]
    if not parts:
        raise InputError(
            "fusion='kernels' solves a sum of kernels, which boosting cannot. Use another solver."
        )
    kernel: Kernel = Sum([part.kernel for part in parts])
    kernel = kernel if parts[0].keep_rows else restatable(kernel)
    ranked = sorted((part.solver for part in parts), key=lambda solver: solver.name != "cholesky")
    solver = next((solver for solver in ranked if auto.suits(solver, kernel)), ranked[0])
    solver.check(kernel)
    whole = SumMember(name=FUSED, solver=solver, kernel=kernel, parts=tuple(parts), criterion=criterion)
    return [
        *(replace(part, shipped=False) for part in parts),
        replace(whole, alpha=parts[0].alpha, keep_rows=parts[0].keep_rows),
    ]
