"""The naive forecasts that stand in the ledger of a model that runs forward in time."""

from kernwright.fit.candidate import PLAIN_TRUST, Candidate
from kernwright.fit.learning import Schedule
from kernwright.kernels import Data, Kernel
from kernwright.losses import loss_for
from kernwright.model.ledger import NAIVE
from kernwright.solvers.naive import Naive, time_axis


class _Unused(Kernel):
    """What stands in a kernel's place for a solver that reads none."""

    descends, reference, spatial = False, True, False

    def prepare(self, data: Data) -> None:
        pass

    def settle(self, data: Data, *, linked: bool) -> float:
        return 0.0


def references(data: Data, *, may_ship: bool) -> list[Candidate]:
    """The forecasts that the rows bring; or else, for an amount in time, the seasonal naive one."""
    solvers = {name: Naive(name) for name, _ in data.task.guesses}
    if not solvers and data.labels is None and not loss_for(data).censored and time_axis(data) is not None:
        solvers = {NAIVE: Naive()}
    shipped, seed = may_ship or bool(data.task.guesses), data.task.seed
    return [  # The naive forecast must earn all its weight.
        Candidate(
            _Unused(), {name: by}, Schedule(), 0.0, seed, False, shipped, True, PLAIN_TRUST * (name != NAIVE)
        )
        for name, by in solvers.items()
    ]
