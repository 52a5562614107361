"""What is known of a prediction before its outcome, and tells how far it may miss."""

from dataclasses import dataclass

import torch
from torch import Tensor

from kernwright.data.columns.payloads import withheld
from kernwright.data.rows.data import Data
from kernwright.fit.trends import RANGE_PARTS, along
from kernwright.model import Model, Training
from kernwright.model.neighbours import closeness
from kernwright.model.outline import typical_rows
from kernwright.runtime.cache import remembered
from kernwright.uncertainty.posterior import MARGINAL_ROWS, Posterior, posterior_of

_MOST_HELD = 4_000
_PROBED_ROWS = 24


@dataclass(frozen=True)
class Signals:
    """Of n predictions of t targets, in the targets' own units."""

    predicted: Tensor  # (n, t)
    disagreement: Tensor  # (n, t) how far the members stray from the prediction
    # (n,) the posterior's standard deviation. Without the training rows, the distance from the centers.
    remoteness: Tensor
    ahead: Tensor  # (n,) the time since the last row that the prediction knew
    x: Tensor  # (n, d) the schema's features
    leeway: Tensor  # (n, t) how far a trend could carry a row that lies past the training rows

    @classmethod
    def of(
        cls,
        model: Model,
        x: Tensor,
        exposure: Tensor,
        raw: Tensor,
        members: list[Tensor],
        remoteness: Tensor,
        end: float,
    ) -> "Signals":
        """From the raw predictions of the model and of its `members`, with no leeway."""
        rate, time = model.loss.link(raw), _time_feature(model)
        pairs = zip(model.machines, members, strict=True)
        disagreement = sum(machine.weight * (model.loss.link(own) - rate).abs() for machine, own in pairs)
        ahead = x.new_zeros(len(x)) if time is None else (x[:, time] - end).nan_to_num().clamp(min=0)
        own = withheld(x[:, : len(model.schema.features)], model.schema.features)
        return cls(rate * exposure, disagreement * exposure, remoteness, ahead, own, torch.zeros_like(rate))

    def take(self, rows: Tensor) -> "Signals":
        """The chosen rows alone."""
        return Signals(*(values[rows] for values in vars(self).values()))


def signals_of(model: Model, x: Tensor, exposure: Tensor, end: float) -> Signals:
    """For new rows, whose `exposure` is (n, 1), where the training rows' times ran to `end`."""
    members = [machine(x) for machine in model.machines]
    raw = model.carried(x) + sum(m.weight * own for m, own in zip(model.machines, members, strict=True))
    found = Signals.of(model, x, exposure, raw, members, _remoteness(model, posterior_of(model), x), end)
    if model.edges is not None:
        excess = model.edges.excess(x)
        for k in excess.any(0).nonzero()[:, 0].tolist():
            found.leeway.add_(excess[:, k, None] * steepness(model, k) * exposure)
    return found


def held_out_signals(model: Model, shipped: Model | None = None) -> tuple[Tensor, Signals, Data]:
    """Some positions in the held-out predictions, their signals and their rows.

    Each row has the posterior given its fold's support rows, unless the `shipped` model keeps no rows.
    """
    held, data, parts, start = model.kept.held_out, model.kept.data, [], 0
    chosen = held_once(model.kept)[:_MOST_HELD].sort().values
    for fold in held.folds:
        at, start = chosen[(start <= chosen) & (chosen < start + len(fold.query))], start + len(fold.query)
        rows, support, raw = data.take(held.rows[at]), data.take(fold.support), held.raw[at]
        members = [held.members.get(machine.name, held.raw)[at] for machine in model.machines]
        posterior = None if shipped else Posterior.of(model, support, MARGINAL_ROWS)
        remoteness, end = _remoteness(shipped or model, posterior, rows.x), last_time(model, support)
        parts.append(Signals.of(model, rows.x, rows.exposures(), raw, members, remoteness, end))
    columns = zip(*(vars(part).values() for part in parts), strict=True)
    return chosen, Signals(*map(torch.cat, columns)), data.take(held.rows[chosen])


def held_once(training: Training) -> Tensor:
    """Positions in the held-out predictions, shuffled. A row that several folds hold out counts once."""
    rows = training.held_out.rows
    shuffled = torch.randperm(len(rows), generator=training.data.generator()).tolist()
    once = dict(zip(rows[shuffled].tolist(), shuffled, strict=True))
    return torch.tensor(list(once.values()), dtype=torch.int64)


def _time_feature(model: Model) -> int | None:
    """The feature that orders the rows, if the model was scored on later ones."""
    features = enumerate(model.schema.features)
    return next((j for j, it in features if it.column == model.schema.time and it.role == "trend"), None)


def last_time(model: Model, rows: Data) -> float:
    """The latest time among the rows."""
    j = _time_feature(model)
    return 0.0 if j is None or not len(rows) else float(rows.x[:, j].nan_to_num(-torch.inf).max())


def _remoteness(model: Model, posterior: Posterior | None, x: Tensor) -> Tensor:
    if posterior is None:
        return (1 - closeness(model, x)).clamp(min=0).sqrt()
    return (posterior.variance(x) + posterior.noise).sqrt()


@remembered
def steepness(model: Model, k: int) -> Tensor:
    """How fast typical rows' answers change, per range, in the steeper of the two fifths before edge k.

    Where a trend is carried on, half of that is left as doubt. None is left where the posterior has its own.
    """
    assert model.edges is not None
    steps = torch.arange(-2, 1, dtype=torch.float64) / RANGE_PARTS
    raw = along(model, model.edges, k, typical_rows(model)[:_PROBED_ROWS], steps)
    slope = model.loss.link(raw).diff(dim=0).square().mean(1).sqrt().amax(0) * RANGE_PARTS
    own = sum(m.weight for m, kernel in model.kernels() if kernel.tags.unbounded and model.training)
    return torch.where(model.edges.slopes[k] != 0, slope / 2, slope) * max(0, 1 - own)
