"""Solvers that are given a sample of the support rows, and solve on all the rows of a cluster."""

import logging
import math
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace

import ray
import torch
from torch import Tensor

from kernwright.cluster import cells
from kernwright.cluster.rows import Part, Rows, stream
from kernwright.cluster.tasks import fetch, gather, submit
from kernwright.data.rows.data import Data
from kernwright.expansions.base import Solution
from kernwright.kernels.base import Kernel
from kernwright.solvers import Cells, Centers, Nystrom
from kernwright.solvers.base import PrefixSolver, Solver
from kernwright.solvers.centers import Descent, EarlyStopping, Network
from kernwright.solvers.primal import Readout, readout, ridge_sums

log = logging.getLogger("kernwright")

_ROUNDS = 8  # The learning rate decays over these. One more, at the last rate, adds the query rows.
_FEWEST_STEPS = 40  # Per part and round. A large part takes enough for two epochs in all.


class OnCluster(PrefixSolver):
    """The `inner` solver, with a solution for each run of the `rows`."""

    def __init__(self, inner: Solver, rows: Rows) -> None:
        self.inner = inner
        self.rows = rows

    @property
    def label(self) -> str:
        return self.inner.label

    def _solve(self, kernel: Kernel, data: Data, alpha: float, sizes: tuple[int, ...]) -> list[Solution]:
        return SOLVES[type(self.inner)](self.inner, kernel, data.take(slice(sizes[0])), alpha, self.rows)


def _solve_nystrom(solver: Nystrom, kernel: Kernel, sample: Data, alpha: float, rows: Rows) -> list[Solution]:
    """Landmarks come from the sample. The parts' normal equations are summed, and the driver solves them."""

    def ridge(features: Callable[[Tensor], Tensor], count: int, *_: object) -> Iterator[Readout]:
        shared, origin = ray.put(features), rows.intercepts[0]
        sums = [submit(_part_sums, part, shared, count, origin) for part in rows.parts]
        grams, moments = map(torch.clone, fetch(sums.pop(0)))
        while sums:  # In a fixed order, so that rounding does not depend on the cluster.
            more_grams, more_moments = fetch(sums.pop(0))
            grams += more_grams
            moments += more_moments
        for run, intercept in enumerate(rows.intercepts):
            yield readout(grams[run], moments[run], origin, intercept.clone(), alpha)

    found = solver.solve_runs(kernel, sample, alpha, (len(sample),), ridge)
    # The landmarks' `rows` are positions in the sample, which the model does not keep.
    return [replace(each, expansion=replace(each.expansion, rows=None)) for each in found]  # type: ignore[call-arg]


def _part_sums(part: Part, features: Callable[[Tensor], Tensor], count: int, origin: Tensor) -> list[Tensor]:
    """The sums over the support rows, and over all the rows."""
    sums = (ridge_sums(features, count, part.data.take(rows), origin) for rows in (~part.query, part.query))
    return [torch.stack(side).cumsum(0) for side in zip(*sums, strict=True)]


def _solve_centers(solver: Centers, kernel: Kernel, sample: Data, alpha: float, rows: Rows) -> list[Solution]:
    """Local SGD with parameter averaging, from the start and at the rate that the sample chose.

    In each round, every part takes Adam steps on its own rows from the same network, and the driver averages
    the results. A round is a set of stateless tasks, so a lost worker costs one task and changes nothing.
    """
    search = EarlyStopping(solver, kernel, sample)

    def averaged(network: Network, rate: float, k: int) -> Network:
        setting = (ray.put(network), search.descent.batch_size, rate, k)
        ends = gather([submit(_descend, part, *setting, j) for j, part in enumerate(rows.parts)])
        network, total = deepcopy(network), sum(mass for mass, _ in ends)
        for at, parameter in enumerate(network.parameters()):
            parameter.data = torch.stack([mass / total * moved[at] for mass, moved in ends]).sum(0)
        return network

    network, rate = search.best.network, search.best.rate
    for k in range(_ROUNDS):
        log.info("Descending on every part, round %s of %s", k + 1, _ROUNDS)
        network = averaged(network, rate * (1 - k / _ROUNDS), k)
    runs = [network if search.descent.loss(network, search.held) <= search.best.loss else search.best.network]
    if len(rows.intercepts) > 1:
        runs.append(averaged(runs[0], rate / _ROUNDS, _ROUNDS))
    return [search.solution(each, sample) for each in runs]


def _descend(
    part: Part, network: Network, batch_size: int, rate: float, k: int, j: int
) -> tuple[float, list[Tensor]]:
    """Round `k` on part `j`: the total weight of its rows, and the updated parameters."""
    data = part.data if k == _ROUNDS else part.data.take(~part.query)
    seed = data.task.seed
    if len(data):
        count = max(_FEWEST_STEPS, math.ceil(2 * len(data) / (_ROUNDS * batch_size)))
        order = torch.randperm(len(data), generator=stream(seed, 3, j))
        turn = order.roll(-k * count * batch_size)[: count * batch_size]  # Each round takes the next rows.
        shuffling = stream(seed, 4, j, k).initial_seed()
        descent = Descent(network, data.take(turn).with_task(seed=shuffling), batch_size)
        *_, network = descent.steps(network, descent.every_row, [rate] * count)
    return float(data.weights().sum()), [parameter.detach() for parameter in network.parameters()]


#: The solvers that a cluster supports, and how it runs each.
SOLVES: dict[type, Callable[..., list[Solution]]] = {
    Cells: cells.solve,
    Nystrom: _solve_nystrom,
    Centers: _solve_centers,
}
