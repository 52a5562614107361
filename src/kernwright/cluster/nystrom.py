"""The Nyström solver on a cluster: the parts' normal equations are summed, and the driver solves them."""

from collections.abc import Callable, Iterator

import ray
import torch
from torch import Tensor

from kernwright.cluster.rows import Part, Rows
from kernwright.cluster.tasks import fetch, submit
from kernwright.data.rows.data import Data
from kernwright.kernels.base import Kernel
from kernwright.linalg.tiles import spans
from kernwright.solvers.base import Solution
from kernwright.solvers.nystrom import Nystrom
from kernwright.solvers.streaming import Readout, readout, ridge_sums

Features = Callable[[Tensor], Tensor]

_FAN_IN = 8


def solve(solver: Nystrom, kernel: Kernel, sample: Data, alpha: float, rows: Rows) -> list[Solution]:
    """A solution for each run of the `rows`, on landmarks from the `sample` of support rows."""

    def stream(features: Features, count: int, *_: object) -> Iterator[Readout]:
        shared, origin = ray.put(features), rows.intercepts[0]
        sums = [submit(sum_part, part, shared, count, origin) for part in rows.parts]
        while len(sums) > 1:  # In a fixed order, so that rounding does not depend on the cluster.
            sums = [submit(add_sums, *sums[some]) for some in spans(len(sums), _FAN_IN)]
        grams, moments = fetch(sums[0])
        for run, intercept in enumerate(rows.intercepts):
            yield readout(grams[run], moments[run], origin, intercept.clone(), alpha)

    return solver.solve_runs(kernel, sample, alpha, (len(sample),), stream)


def sum_part(part: Part, features: Features, count: int, origin: Tensor) -> list[Tensor]:
    """The sums over the support rows, and over all the rows."""
    sums = (ridge_sums(features, count, part.data.take(rows), origin) for rows in (~part.query, part.query))
    return [torch.stack(side).cumsum(0) for side in zip(*sums, strict=True)]


def add_sums(*sums: list[Tensor]) -> list[Tensor]:
    return [torch.stack(side).sum(0) for side in zip(*sums, strict=True)]
