"""The kernels that a table's texts, vectors and sparse rows call for."""

from dataclasses import replace

from kernwright.data.names import quote
from kernwright.errors import InputError
from kernwright.fit.candidate import Proposal
from kernwright.fit.learning import Schedule
from kernwright.kernels import Data, Vectors, Words
from kernwright.solvers import ConjugateGradient, Solver, auto

# Far fewer rows share a word in a batch than in the table. The likelihood's optimum does not move with that.
_SCHEDULE = Schedule(steps=40, rate=0.15, likelihood=1.0, rough=0.5)
_LONG_EXACT_UP_TO = 6_000  # Rows. Comparing two long texts costs a hundred times what two numbers do.


def with_readers(found: list[Proposal], data: Data, asked: Solver | None) -> list[Proposal]:
    """The default's proposals, and a kernel for each kind of payload that the rows carry."""
    roles = {feature.role for feature in data.features}
    if any(data.task.monotone):
        return found
    exact = len(data) <= (_LONG_EXACT_UP_TO if roles & {"text", "sparse"} else auto.EXACT_UP_TO)
    solver = asked or (None if exact else ConjugateGradient(tol=1e-3, max_iter=2_000, rank=0))
    kernels = [kind(products=exact) for kind in (Words, Vectors) if roles.intersection(kind.reads)]
    added = [Proposal(k, {k.name: solver}) for k in kernels if asked is None or auto.suits(asked, k)]
    return added if added and all(feature.payload for feature in data.features) else found + added


def fitted_to_payloads(found: list[Proposal], data: Data, *, keep_rows: bool) -> list[Proposal]:
    """The proposals, each reader with its schedule. Vectors that no kernel would read are refused."""
    read = {role for each in found for role in each.kernel.reads}
    for feature in data.features:
        if feature.role in Vectors.reads and feature.role not in read:
            held = (
                "a sparse matrix" if feature.role == "sparse" else f"the vectors in {quote(feature.column)}"
            )
            raise InputError(
                f"Only the kernel 'vectors' reads {held}. Name it in kernel, or leave the kernel and the "
                "solver on 'auto' and monotone unset."
            )
    return [
        replace(each, kernel=each.kernel if keep_rows else each.kernel.without_rows(), schedule=_SCHEDULE)
        if each.kernel.reads
        else each
        for each in found
    ]
