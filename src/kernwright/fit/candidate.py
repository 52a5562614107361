"""One kernel that a fit will try."""

from dataclasses import dataclass, replace

from kernwright.fit.learning import Schedule
from kernwright.kernels import Kernel
from kernwright.solvers import Solver

PLAIN_TRUST = 0.15
_FEWEST_STEPS = 20


@dataclass(frozen=True)
class Proposal:
    """A kernel to try, and its machines' solvers by name. None leaves a choice to the plan."""

    kernel: Kernel
    solvers: dict[str, Solver | None]
    schedule: Schedule | None = None
    shipped: bool = True  # False for one that is scored only to show what a constraint costs.
    trust: float = PLAIN_TRUST  # The rows of evidence that each of its machines starts with in the fusion.


@dataclass(frozen=True)
class Candidate:
    """A proposal with every choice made: all that it takes to learn the kernel and solve it on any rows."""

    kernel: Kernel
    solvers: dict[str, Solver]
    schedule: Schedule
    alpha: float | None  # The ridge that was asked for, or None to learn it.
    seed: int
    linked: bool  # Whether its solves go through the link.
    shipped: bool
    keep_rows: bool
    trust: float = PLAIN_TRUST

    @property
    def title(self) -> str:
        """Its machines' names, for the log."""
        return " and ".join(self.solvers) or self.kernel.name

    def hurried(self, share: float) -> "Candidate":
        """This candidate with a `share` of its gradient steps, on batches no larger than the usual ones."""
        if share >= 1:
            return self
        steps = min(self.schedule.steps, max(_FEWEST_STEPS, round(share * self.schedule.steps)))
        batch = min(self.schedule.batch, max(Schedule.batch, round(share * self.schedule.batch)))
        schedule = replace(self.schedule, steps=steps, batch=batch)
        return replace(self, kernel=self.kernel.hurried(share), schedule=schedule)

    def until(self, deadline: float) -> "Candidate":
        """This candidate with a `deadline` for its gradient steps."""
        return replace(self, schedule=replace(self.schedule, deadline=deadline))
