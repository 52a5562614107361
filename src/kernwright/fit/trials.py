"""Each member learns on a fold's support rows, and predicts its query rows."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from kernwright.fit import tuning
from kernwright.fit.members import Member
from kernwright.kernels import Data
from kernwright.losses import Calibration
from kernwright.model import Fold
from kernwright.model.encoder import Derived, TargetEncoder, with_derived, with_target_encoding
from kernwright.runtime.progress import advance, expect
from kernwright.runtime.threads import run_tasks
from kernwright.solvers import Solution

log = logging.getLogger("kernwright")


@dataclass(frozen=True)
class FoldRows:
    """A fold's rows with their target encodings, support first."""

    data: Data
    n_support: int
    sampled: Tensor  # Positions of the support rows behind the support score.
    encoder: TargetEncoder  # Over all these rows.

    @classmethod
    def of(cls, data: Data, fold: Fold, n_sampled: int = 1) -> "FoldRows":
        n = len(fold.support)
        rows, encoder = with_target_encoding(data.take(torch.cat([fold.support, fold.query])), n)
        return cls(rows, n, torch.randperm(n, generator=data.generator())[: max(1, n_sampled)], encoder)

    def with_derived(self, derived: tuple[Derived, ...]) -> "FoldRows":
        """The same rows, with these columns too."""
        encoder = replace(self.encoder, derived=derived)
        return replace(self, data=with_derived(self.data, derived), encoder=encoder)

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
class Trial:
    """A member that learned on one fold, and what it says before any calibration."""

    member: Member
    on_query: Tensor
    on_sample: Tensor  # Of the support rows.
    linked: bool  # Whether those are on the link's scale.
    shippable: Solution | None = None  # A solution that can ship as it is.

    @classmethod
    def of(cls, member: Member, rows: FoldRows, *, nest: bool = False, keep: bool = False) -> "Trial":
        """Solve a learned member. `keep` ships that solution, and `nest` one on every row, if it is cheap."""
        log.info("Solving %s by %s", member.name, member.solver.label)
        if nest and member.shipped:
            scored, whole = member.solve_nested(rows.data, rows.n_support)
        else:
            scored, whole = member.solve(rows.support), None
        advance()
        return replace(cls.predicting(member, scored, rows), shippable=scored if keep else whole)

    @classmethod
    def predicting(cls, member: Member, scored: Solution, rows: FoldRows) -> "Trial":
        """What a member's solution on the support rows says."""
        outputs = scored.expansion(torch.cat([rows.query.x, rows.sample.x]))
        query, sample = member.limited(Calibration(), rows.support)(outputs).split(
            [len(rows.query), len(rows.sampled)]
        )
        return cls(member, query, sample, scored.linked)


def _learned(member: Member, rows: FoldRows) -> Member:
    log.info("Learning %s on %s support rows", member.name, f"{rows.n_support:,}")
    learned = member.learn(rows.support)
    advance()
    return learned


def learn_all(members: Sequence[Member], rows: FoldRows) -> list[Member]:
    """Each member as it learns on a fold. Threads help little, so they learn side by side."""
    expect(len(members))
    return run_tasks([partial(_learned, member, rows) for member in members])


def run_trials(
    members: Sequence[Member],
    folds: Sequence[FoldRows],
    width: int,
    *,
    nest: bool = False,
    keep: bool = False,
) -> list[list[Trial]]:
    """For each member, its trial on each fold. At most `width` run at a time.

    A small solve, or one of many small parts, follows its learning at once, so that no thread waits for a
    slower member. A large solve needs every thread and much memory, so those come last, one at a time.
    """

    def begin(member: Member, rows: FoldRows) -> Trial | Callable[[], Trial]:
        member = _learned(member, rows)
        solve = partial(Trial.of, member, rows, nest=nest, keep=keep)
        return solve() if rows.n_support < tuning.SMALL or member.solver.core().local else solve

    expect(2 * len(members) * len(folds))
    begun = run_tasks([partial(begin, member, rows) for rows in folds for member in members], width=width)
    trials = [each if isinstance(each, Trial) else each() for each in begun]
    return [trials[k :: len(members)] for k in range(len(members))]
