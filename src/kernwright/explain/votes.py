"""A model's prediction, taken apart into one term per training row or center."""

from torch import Tensor

from kernwright.errors import InputError
from kernwright.expansions.base import Attribution, Votes
from kernwright.model import Machine, Model
from kernwright.runtime.cache import remembered

_FITTED_UP_TO = 20_000


def own_centers(model: Model, machine: Machine) -> Tensor | None:
    """The machine's centers as encoded rows, if they serve as witnesses in place of the training rows."""
    return machine.solution.expansion.own_centers(rows_kept=model.training is not None)


def witness_rows(model: Model) -> int:
    """How many of the leading training rows are witnesses."""
    if model.training is None or not any(m.solution.expansion.votes_by_rows() for m in model.machines):
        return 0
    return len(model.training.solved)


def own_columns(model: Model) -> dict[str, slice]:
    """By machine, where its own centers lie in the model's `Votes`: after the training rows."""
    columns, start = {}, witness_rows(model)
    for machine in model.machines:
        if (centers := own_centers(model, machine)) is not None:
            columns[machine.name] = slice(start, start := start + len(centers))
    return columns


def require_witnesses(model: Model) -> None:
    """Refuse a model with a machine that is no sum over rows or centers."""
    for machine in model.machines:
        if why := machine.solution.expansion.no_witnesses:
            raise InputError(why.format(solver=machine.solver.label, machine=machine.name))
    if not witness_rows(model) and not own_columns(model):
        raise InputError("This model keeps no rows or centers, so it has no witnesses. Use reasons.")


def add_votes(votes: Votes, model: Model, machine: Machine, x: Tensor, gain: Tensor) -> Tensor | float:
    """Add the machine's attribution, with outputs weighted by `gain` (n, t). Returns the remainder, (n,)."""
    if (attribute := _attribution(model, machine)) is None:  # Such as primal weights, or trees without rows.
        return ((machine.solution.expansion(x) - machine.solution.expansion.intercept) * gain).sum(1)
    own, columns = attribute(x, gain), own_columns(model).get(machine.name, slice(witness_rows(model)))
    votes.terms[:, columns] += own.terms
    votes.shares[:, columns].add_(own.shares, alpha=machine.weight)
    votes.similarities[:, columns].add_(own.similarities, alpha=machine.weight)
    return own.remainder


@remembered
def _attribution(model: Model, machine: Machine) -> Attribution | None:
    expansion = machine.solution.expansion
    if own_centers(model, machine) is not None:
        return expansion.center_attribution()
    if model.training is None or not expansion.votes_by_rows():
        return None
    ridge = _ridge(model, machine)
    return expansion.row_attribution(model.training.solved, ridge, linked=machine.solution.linked)


def _ridge(model: Model, machine: Machine) -> Tensor:
    """What the machine's solve added to the Gram matrix's diagonal, (n,)."""
    data = model.kept.solved
    if machine.solver.links:
        # The last IRLS step weighted rows by the loss's curvature. A large table takes it at the baseline.
        near = len(data) <= _FITTED_UP_TO
        raw = machine.solution.expansion(data.x) if near else model.baseline.expand(len(data), -1)
        data = model.loss.quadratic(raw, data)
    return machine.alpha / data.weights() + machine.solution.added_ridge
