"""The one loop: each candidate is learned on a fold's support rows, and predicts its query rows."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from time import perf_counter

import torch
from torch import Tensor

from kernwright.fit.candidate import PLAIN_TRUST, Candidate
from kernwright.fit.training import train
from kernwright.kernels import Data, Kernel
from kernwright.losses import Calibration, loss_for
from kernwright.model import Fold
from kernwright.model.level_means import LevelMeans, with_level_means
from kernwright.runtime.progress import progress
from kernwright.runtime.threads import run_tasks
from kernwright.solvers import Solution, Solver

log = logging.getLogger("kernwright")

_SIDE_BY_SIDE_UP_TO = 6_000  # Rows.


@dataclass(frozen=True)
class FoldRows:
    """A fold's rows with their level means, support first."""

    data: Data
    n_support: int
    sampled: Tensor  # Positions of the support rows behind the support score.
    level_means: LevelMeans  # Over all these rows.

    @classmethod
    def of(cls, data: Data, fold: Fold, n_sampled: int = 1) -> "FoldRows":
        n = len(fold.support)
        rows, level_means = with_level_means(data.take(torch.cat([fold.support, fold.query])), n)
        return cls(rows, n, torch.randperm(n, generator=data.generator())[: max(1, n_sampled)], level_means)

    @property
    def support(self) -> Data:
        return self.data.take(slice(self.n_support))

    @property
    def query(self) -> Data:
        return self.data.take(slice(self.n_support, None))

    @property
    def sample(self) -> Data:
        return self.data.take(self.sampled)


@dataclass(frozen=True)
class Output:
    """What a machine that was solved on the support rows says, before any calibration."""

    query: Tensor
    sample: Tensor
    linked: bool
    seconds: float = 0.0  # Of the solve.
    trust: float = PLAIN_TRUST

    @staticmethod
    def join(folds: "Sequence[Output]") -> "Output":
        """One machine's outputs, fold after fold."""
        query, sample = torch.cat([own.query for own in folds]), torch.cat([own.sample for own in folds])
        return replace(folds[0], query=query, sample=sample, seconds=sum(own.seconds for own in folds))


@dataclass
class Trial:
    """A kernel and its ridge, learned on one fold. Each dict is keyed by its machines' names."""

    rows: FoldRows
    kernel: Kernel
    alpha: float
    trust: float = PLAIN_TRUST
    outputs: dict[str, Output] = field(default_factory=dict)
    finished: dict[str, Solution] = field(default_factory=dict)  # Solutions that can ship as they are.

    def limited(self, calibration: Calibration, solved: Data) -> Calibration:
        """The calibration of a machine that is solved on those rows, with limits if its kernel needs them."""
        plain = solved.labels is None and loss_for(solved).least_squares
        return calibration.held_near(solved.y) if plain and self.kernel.overshoots else calibration

    def solve(self, solvers: dict[str, Solver], *, nest: bool = False, keep: bool = False) -> None:
        """Solve on the support rows and predict. `keep` keeps that solution, and `nest` one on every row."""
        rows = self.rows
        for name, solver in solvers.items():
            log.info("Solving %s by %s", name, solver.label)
            start = perf_counter()
            if nest and solver.nests:
                solutions = solver.solve_nested(self.kernel, rows.data, self.alpha, rows.n_support)
                scored, self.finished[name] = solutions
            else:
                scored = solver.solve(self.kernel, rows.support, self.alpha)
            seconds = perf_counter() - start
            if keep:
                self.finished[name] = scored
            outputs = scored.expansion(torch.cat([rows.query.x, rows.sample.x]))
            outputs = self.limited(Calibration(), rows.support)(outputs)
            query, sample = outputs.split([len(rows.query), len(rows.sampled)])
            self.outputs[name] = Output(query, sample, scored.linked, seconds, self.trust)


def run_trials(
    candidates: Sequence[Candidate],
    folds: Sequence[FoldRows],
    *,
    width: int | None = None,
    solve: bool = True,
    nest: bool = False,
    keep: bool = False,
) -> list[list[Trial]]:
    """Each candidate's trial on each fold, `width` at a time. Without `solve`, kernels are only learned.

    Learning gains little from threads, so kernels learn side by side while the trees grow. Solves gain much,
    so they come after and share all the threads. `nest` allows work on every row to be done along the way.
    """
    # Fold by fold, kernels learn beside trees. Two small kernels would mostly wait for Python's lock.
    pairs = [(candidate, rows) for rows in folds for candidate in candidates]
    count = progress()
    count.expect(sum(2 if solve and not candidate.kernel.grows_trees else 1 for candidate, _ in pairs))

    def start(candidate: Candidate, rows: FoldRows) -> Trial:
        log.info("Learning %s on %s support rows", candidate.title, f"{rows.n_support:,}")
        trial = Trial(rows, *train(candidate, rows.support), candidate.trust)
        if solve and candidate.kernel.grows_trees:
            trial.solve(candidate.solvers, keep=keep)
        count.advance()
        return trial

    def finish(candidate: Candidate, trial: Trial) -> None:
        trial.solve(candidate.solvers, nest=nest and candidate.shipped, keep=keep)
        count.advance()

    trials = run_tasks([partial(start, *pair) for pair in pairs], width=width)
    solves = [
        partial(finish, candidate, trial)
        for (candidate, _), trial in zip(pairs, trials, strict=True)
        if solve and not trial.outputs
    ]
    # A large solve can use every thread, and memory is better spent on one at a time.
    run_tasks(solves, width=width if len(folds[0].data) <= _SIDE_BY_SIDE_UP_TO else 1)
    return [trials[k :: len(candidates)] for k in range(len(candidates))]
