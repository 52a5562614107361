"""A few centers learned by gradient descent, as in an RBF network."""

from collections.abc import Callable
from dataclasses import replace

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.kernels.base import Kernel
from kernwright.losses import Loss, loss_for
from kernwright.runtime.parameters import require_count, require_positive
from kernwright.solvers.base import PrefixSolver, Shape, Solution
from kernwright.solvers.descent import RATES, Descent, Objective

# Without `max_epochs`: the target number of steps, and the bounds on the number of epochs.
_STEPS, _FEWEST_EPOCHS, _MOST_EPOCHS = 2500, 15, 600
_LARGE_BATCHES_FROM = 20_000


class Centers(PrefixSolver, name="centers"):
    """f(x) = c + Σ_u a_u k(x, w_u), with m centers w that Adam learns along with a and c.

    It minimizes the task's own loss, and uses no `alpha`. A tenth of its rows (a fifth of a small table)
    validate the learning rate and early stopping, and rejoin the others for a short fine-tuning. The kernel's
    learnable parameters are trained too. O(n m) time an epoch.

    Parameters
    ----------
    n_centers : int
        m.
    learning_rate : float, optional
        Left out, the best of 0.01, 0.03 and 0.1. A rate that diverges is lowered.
    max_epochs : int, optional
        Left out, 2,500 steps' worth, but from 15 to 600.
    batch_size : int, optional
        Left out, 256, or 512 from 20,000 rows.
    """

    penalized = False

    def __init__(
        self,
        n_centers: int = 256,
        *,
        learning_rate: float | None = None,
        max_epochs: int | None = None,
        batch_size: int | None = None,
    ) -> None:
        self.n_centers = n_centers
        self.learning_rate = learning_rate
        self.max_epochs = max_epochs
        self.batch_size = batch_size

    def check(self, kernel: Kernel) -> None:
        require_count(self, "n_centers")
        if self.learning_rate is not None:
            require_positive(self, "learning_rate")
        for name in ("max_epochs", "batch_size"):
            if getattr(self, name) is not None:
                require_count(self, name)
        if kernel.tags.grows_trees or not kernel.spatial:
            raise InputError(
                f"The centers solver needs gradients in the rows, which the {kernel.name} kernel lacks. "
                "Use solver='nystrom' for it, or compress the fitted model."
            )

    def memory(self, shape: Shape) -> int:
        m, batch = min(self.n_centers, shape.rows), self._batch(shape.rows)
        # Three learning rates, each with its averaged weights and Adam's moments.
        states = 24 * m * (shape.width + shape.targets)
        start = 4 * min(shape.rows, max(2048, 32 * m)) * shape.width + 2048 * m + 3 * shape.width**2
        return shape.embedded_bytes() + 8 * (states + start + 8 * batch * (m + 12 * shape.width))

    def _batch(self, n: int) -> int:
        return min(n, self.batch_size or (512 if n >= _LARGE_BATCHES_FROM else 256))

    def _solve(self, kernel: Kernel, data: Data, alpha: float, sizes: tuple[int, ...]) -> list[Solution]:
        seen = data.take(slice(sizes[0]))
        loss = loss_for(seen)
        found = self.minimize(
            kernel, data, Objective(loss, data.y, data.weights(), loss.baseline(seen)), sizes
        )
        if loss.least_squares:
            return found
        # Early stopping leaves a count's total or a quantile's coverage slightly off, so refit the intercept.
        return [
            refit_intercept(each, loss, data.take(slice(size)))
            for each, size in zip(found, sizes, strict=True)
        ]

    def minimize(
        self,
        kernel: Kernel,
        data: Data,
        objective: Objective,
        sizes: tuple[int, ...] = (),
        *,
        make: Callable[..., Descent] = Descent,
    ) -> list[Solution]:
        """Minimize any `objective` by gradient descent.

        Returns a solution for each prefix of the rows in `sizes`, by default one on all. They share the
        search for the learning rate and the stopping epoch, which sees only the first prefix.
        """
        sizes = sizes or (len(data),)
        descent = make(
            kernel,
            data,
            objective,
            n_centers=self.n_centers,
            batch_size=self._batch(sizes[0]),
            n_seen=sizes[0],
        )
        epoch = descent.steps_per_epoch(len(descent.kept))
        epochs = self.max_epochs or min(max(_FEWEST_EPOCHS, _STEPS // epoch), _MOST_EPOCHS)
        found = descent.search(RATES if self.learning_rate is None else (self.learning_rate,), epochs * epoch)
        best = -(-found.steps // epoch)
        status = f"rate {found.rate:.2g}, " + (
            f"still improving after {epochs} epochs" if found.exhausted else f"best at epoch {best}"
        )
        residual = found.loss / (descent.loss(descent.start, descent.held) or 1.0)
        banks = (descent.bank(descent.fine_tune(found, size), size) for size in sizes)
        return [Solution(bank, status, residual, best, linked=True) for bank in banks]


def refit_intercept(solution: Solution, loss: Loss, data: Data) -> Solution:
    """The solution with its intercept corrected by `loss.shift` on these rows."""
    bank = solution.expansion
    return replace(
        solution, expansion=replace(bank, intercept=bank.intercept + loss.shift(bank(data.x), data))
    )
