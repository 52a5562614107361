"""The members of a blend. Each learns on support rows, and is then solved on whichever rows it is given."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Self

from kernwright.data.columns.levels import COMMON
from kernwright.data.rows.anonymity import microaggregated
from kernwright.data.rows.data import Data
from kernwright.expansions.base import Solution
from kernwright.fit import tuning
from kernwright.kernels.base import Kernel
from kernwright.kernels.descent import Schedule, descend
from kernwright.kernels.labels import prepare_and_record, record_labels
from kernwright.losses import loss_for
from kernwright.losses.calibration import Calibration
from kernwright.runtime.device import HOST
from kernwright.solvers.auto import EXACT_UP_TO, suits
from kernwright.solvers.base import Solver
from kernwright.solvers.boosting import Boosting, boosted
from kernwright.solvers.conjugate_gradient import ConjugateGradient
from kernwright.solvers.distillation import restated
from kernwright.solvers.naive import Naive
from kernwright.solvers.newton import Newton
from kernwright.solvers.nystrom import Nystrom, enough_landmarks
from kernwright.solvers.primal import Primal
from kernwright.trees.booster import Booster, Ensemble

_LEAF_RIDGES = (16.0, 4.0, 1.0, 0.25)
_RIDGE_ROWS = 1_500  # On which a loss that needs its own ridge chooses it.


class Role(Enum):
    """Why a member is in the blend. It sets the member's prior count, and how the search judges it."""

    MAIN = auto()  # The portfolio's first kernel, which is never stopped.
    RIVAL = auto()  # A kernel that shows its worth on a few rows.
    LEARNER = auto()  # A kernel that shows it only on all the rows, so a sample cannot try it.
    TREES = auto()
    OTHER = auto()  # A kernel for texts or for a formula, one that the user named, or a given forecast.
    BASELINE = auto()  # A naive forecast, which must earn all its weight.

    @property
    def prior(self) -> float:
        """The rows of evidence that its weight starts with."""
        counts = {Role.MAIN: tuning.MAIN_PRIOR, Role.OTHER: tuning.OTHER_PRIOR, Role.BASELINE: 0.0}
        return counts.get(self, tuning.RIVAL_PRIOR)


@dataclass(frozen=True, kw_only=True, eq=False)
class Member:
    """One machine of the blend. By itself, it is one that needs no learning, such as a naive forecast."""

    name: str
    solver: Solver
    role: Role = Role.OTHER
    shipped: bool = True  # False for one that is scored only for comparison.
    keep_rows: bool = True  # False learns and answers in a form that holds no row, and is scored in it.
    note: str = ""  # For its line of the ledger.
    ridge: float = 0.0  # As it was learned.
    warning: str = ""

    def learn(self, support: Data) -> Self:
        """A copy that has learned all that it takes from labels, except for what `solve` finds."""
        return self

    def relearn(self, whole: Data, *, anew: bool) -> Self:
        """The learned member, made ready to ship on every row. `anew` asks it to learn on them all."""
        return self

    def solve(self, rows: Data) -> Solution:
        """The learned member's function on these rows."""
        assert isinstance(self.solver, Naive)
        return self.solver.forecast(rows)

    def solve_nested(self, rows: Data, n_support: int) -> tuple[Solution, Solution | None]:
        """Its function on the leading support rows; and on all the rows, if that comes at little cost."""
        return self.solve(rows.take(slice(n_support))), None

    def limited(self, calibration: Calibration, solved: Data) -> Calibration:
        """The calibration to use when it is solved on those rows."""
        return calibration

    def _shown(self, data: Data) -> Data:
        """The rows as it may see them when it sets its knots or grows its trees."""
        data = loss_for(data).for_trees(data if self.shipped else data.with_task(monotone=()))
        return data if self.keep_rows else microaggregated(data)

    def _served(self, solution: Solution, rows: Data) -> Solution:
        return solution if self.keep_rows else restated(solution, rows)

    def shares(self) -> dict[str, float]:
        """How the ledger's lines divide its weight."""
        return {self.name: 1.0}


@dataclass(frozen=True, kw_only=True, eq=False)
class BoosterMember(Member):
    """Gradient-boosted trees."""

    solver: Solver = field(default_factory=Boosting)
    booster: Callable[[Data], Booster]  # Its settings for some rows.
    regrow: bool = True  # False scores the trees as early stopping left them, which halves their time.
    trees: Ensemble | None = None
    learning_rate: float = 0.0

    def learn(self, support: Data) -> Self:
        booster = self.booster(support)
        booster = booster if self.keep_rows else replace(booster, min_rows=max(booster.min_rows, COMMON))
        trees = booster.grow(self._shown(support), regrow=self.regrow)
        return replace(self, trees=trees, booster=lambda _: booster, learning_rate=booster.learning_rate)

    def relearn(self, whole: Data, *, anew: bool) -> Self:
        assert self.trees is not None
        return replace(self, trees=self.booster(whole).regrow(self.trees, self._shown(whole)))

    def solve(self, rows: Data) -> Solution:
        assert self.trees is not None
        return self._served(boosted(self.trees, self.learning_rate), rows)


@dataclass(frozen=True, kw_only=True, eq=False)
class KernelMember(Member):
    """A kernel and its solver."""

    kernel: Kernel
    alpha: float | None = None  # The ridge that was asked for, or None to learn one.
    linked: bool = False  # Whether its solves go through the loss's link.
    unlearned: Kernel | None = None  # The kernel as it was given.
    exact: Solver | None = None  # If set, a few landmarks may take the place of this solver.

    def learn(self, support: Data) -> Self:
        given = self.unlearned or self.kernel
        kernel, schedule = copy.deepcopy(given).double(), self._schedule(support)
        if kernel.tags.grows_trees:
            ridge = self._learn_apart(kernel, support, schedule)
        else:
            prepare_and_record(kernel, self._shown(support))
            ridge = kernel.fit(support, schedule)
            if self.alpha is None and loss_for(support).ridge_factors and not suits(Primal(), kernel):
                ridge = _ridge_for_loss(kernel, support.sample(_RIDGE_ROWS), ridge)
        ridge = ridge if self.alpha is None else self.alpha
        solver = self.solver if self.exact is None else _low_rank(kernel, support, ridge) or self.exact
        note = self.note or kernel.remark()
        return replace(self, solver=solver, kernel=kernel, unlearned=given, ridge=ridge, note=note)

    def _schedule(self, rows: Data) -> Schedule:
        return replace(schedule_for(len(rows)), ridge=self.alpha, linked=self.linked)

    def _learn_apart(self, kernel: Kernel, support: Data, schedule: Schedule) -> float:
        """Trees memorize the rows that they grow on, so other rows teach the ridge and the rest."""
        kept, held = map(support.take, support.holdout(tuning.MOST_QUERY_ROWS))
        prepare_and_record(kernel, self._shown(kept))
        loss, ridge = loss_for(support), 1.0
        if len(held) and any(parameter.requires_grad for parameter in kernel.parameters()):
            descend(kernel, held, schedule, HOST)
        if len(held) and self.alpha is None:
            unit, quick = float(loss.working(kept).weights().mean()), ConjugateGradient(tol=3e-2)
            solver = quick if loss.least_squares else Newton(quick, tol=0.05, max_iter=6)
            ridge = _best_ridge(kernel, solver, kept, held, [unit * ridge for ridge in _LEAF_RIDGES])
        self._regrow(kernel, support)
        return ridge

    def _regrow(self, kernel: Kernel, rows: Data) -> Kernel:
        kernel.fit(self._shown(rows), self._schedule(rows))
        record_labels(kernel, rows)
        return kernel

    def relearn(self, whole: Data, *, anew: bool) -> Self:
        if self.kernel.tags.grows_trees:
            return replace(self, kernel=self._regrow(copy.deepcopy(self.kernel), whole))
        return self.learn(whole) if anew else self

    def solve(self, rows: Data) -> Solution:
        return self._served(self.solver.solve(self.kernel, rows, self.ridge), rows)

    def solve_nested(self, rows: Data, n_support: int) -> tuple[Solution, Solution | None]:
        if self.solver.nests and not self.kernel.tags.grows_trees:
            support, whole = self.solver.solve_nested(self.kernel, rows, self.ridge, n_support)
            return self._served(support, rows.take(slice(n_support))), self._served(whole, rows)
        return super().solve_nested(rows, n_support)

    def limited(self, calibration: Calibration, solved: Data) -> Calibration:
        plain = solved.labels is None and loss_for(solved).least_squares
        return calibration.held_near(solved.y) if plain and self.kernel.tags.overshoots else calibration


def schedule_for(rows: int) -> Schedule:
    """How a kernel takes its gradient steps on so many support rows."""
    usual = Schedule(warm_up=0.75, prior=tuning.WEAK_PRIOR)
    if rows < tuning.SMALL:
        return replace(usual, steps=min(50, 20 + rows // 2), batch=448, prior=1.0)
    return usual if rows <= EXACT_UP_TO else replace(usual, steps=160, batch=1024)  # As large as a cell.


def _low_rank(kernel: Kernel, support: Data, ridge: float) -> Solver | None:
    """Nyström's method, if what a few landmarks leave of the kernel is small beside the noise."""
    most = min(len(support) // tuning.ROWS_PER_LANDMARK, tuning.MOST_LANDMARKS)
    rows = min(len(support), tuning.CELLS_LEVEL_OFF)
    tolerance = tuning.UNEXPLAINED * ridge / float(support.weights().mean()) / rows**0.5
    count = enough_landmarks(kernel, support, most, tolerance) if len(support) >= tuning.SMALL else None
    return None if count is None else Nystrom(2 * count, pivoted=True)  # The sample flatters the count.


def _ridge_for_loss(kernel: Kernel, rows: Data, least_squares_ridge: float) -> float:
    kept, held = map(rows.take, rows.holdout(len(rows)))
    ridges = [least_squares_ridge * factor for factor in loss_for(rows).ridge_factors]
    return _best_ridge(kernel, Newton(tol=0.05), kept, held, ridges) if len(held) else least_squares_ridge


def _best_ridge(kernel: Kernel, solver: Solver, kept: Data, held: Data, ridges: list[float]) -> float:
    """Of falling `ridges`, the last before the loss on `held` rises, for a solve on `kept`."""
    loss = loss_for(replace(kept, labels=None))  # Classes are judged as they are solved, by least squares.
    best = (float("inf"), ridges[0])
    for ridge in ridges:
        raw = solver.solve(kernel, kept, ridge).expansion(held.x)
        error = float(held.weights() @ loss.pointwise(raw, held.y))
        if error >= best[0]:
            break
        best = (error, ridge)
    return best[1]
