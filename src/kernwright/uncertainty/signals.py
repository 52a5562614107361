"""Signs that a prediction may miss by much: thin evidence, and witnesses or machines that disagree."""

from dataclasses import dataclass

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.kernels.base import Kernel
from kernwright.linalg.neighbours import nearest
from kernwright.linalg.tiles import spans
from kernwright.model import Model, Training
from kernwright.model.neighbours import closeness, spatial_kernel
from kernwright.runtime.cache import remembered

REMOTENESS = 2  # Which signal says how far a row lies from its witnesses.
_WITNESSES = 12
_MISSES = (8, 48)  # How many held-out neighbours' errors to average.
_MOST_ROWS = 20_000
_MOST_HELD = 4_000
_PERIODS = 5


@dataclass(frozen=True)
class _Neighbourhood:
    """Training rows in the embedding of the weightiest kernel that has distances."""

    kernel: Kernel
    rows: Tensor  # (m,) positions in the training rows
    z: Tensor  # (m, e)
    held: Tensor  # (q,) positions in the held-out predictions
    held_z: Tensor  # (q, e)
    misses: Tensor  # (q, t) their absolute errors


def exposure_of(data: Data) -> Tensor:
    """What each row's rate is multiplied by, (n, 1)."""
    return torch.ones(len(data), 1, dtype=torch.float64) if data.exposure is None else data.exposure[:, None]


def amounts(data: Data) -> Tensor:
    """The targets as the user gave them, (n, t)."""
    if data.exposure is None:
        return data.y
    values = data.y * data.exposure[:, None]
    whole = torch.isclose(values, values.round(), rtol=1e-15, atol=0)  # Counts stay whole.
    return torch.where(whole, values.round(), values)


def held_once(training: Training) -> Tensor:
    """Positions in the held-out predictions, shuffled. A row that several folds hold out counts once."""
    rows = training.held_out.rows
    shuffled = torch.randperm(len(rows), generator=training.data.generator()).tolist()
    return torch.tensor(
        list(dict(zip(rows[shuffled].tolist(), shuffled, strict=True)).values()), dtype=torch.int64
    )


def held_out_signals(model: Model) -> tuple[Tensor, Data, Tensor]:
    """The signals (q, t, s) of held-out rows, free of each row's own label; the rows; their predictions."""
    held_out, near = model.kept.held_out, _neighbourhood(model)
    rows = model.kept.data.take(held_out.rows[near.held])
    fold = torch.cat([torch.full_like(f.query, k) for k, f in enumerate(held_out.folds)])[near.held]
    unseen = torch.stack([~torch.isin(near.rows, f.support) for f in held_out.folds])
    kin = torch.arange(len(rows)) if rows.groups is None else rows.groups
    period = rows.parts(_PERIODS)

    def hidden(part: slice) -> Tensor:
        # A forecast does not know yesterday's error, so only periods over a gap earlier show theirs.
        if rows.times is None:
            return kin[part, None] == kin
        starts = torch.stack([rows.times[period == k].min() for k in period.unique()])
        known_until = starts[period.unique(return_inverse=True)[1][part]] - rows.task.gap
        return (kin[part, None] == kin) | (rows.times >= known_until[:, None])

    raw, exposure = held_out.raw[near.held], exposure_of(rows)
    members = [held_out.members.get(m.name, held_out.raw)[near.held] for m in model.machines]
    witnesses = nearest(near.held_z, near.z, _WITNESSES, lambda part: unseen[fold[part]])
    peers = nearest(near.held_z, near.held_z, _MISSES[-1], hidden)
    rate = model.loss.link(raw)
    found = [
        *_of_machines(model, members, rate, exposure),
        *_of_neighbours(model.kept, near, rate, witnesses, peers),
    ]
    return torch.stack(found, 2), rows, rate * exposure


def signals(model: Model, x: Tensor, exposure: Tensor) -> tuple[Tensor, Tensor]:
    """The signals (n, t, s) and predictions (n, t) of new rows, whose `exposure` is (n, 1)."""
    members = [machine(x) for machine in model.machines]
    raw = model.carried(x)
    for machine, member in zip(model.machines, members, strict=True):
        raw.add_(member, alpha=machine.weight)
    rate = model.loss.link(raw)
    found = _of_machines(model, members, rate, exposure)
    if model.training is None:
        remoteness = (1 - closeness(model, x)).clamp(min=0).sqrt()
        return torch.stack([*found, remoteness[:, None].expand_as(raw)], 2), rate * exposure
    near, parts = _neighbourhood(model), []
    for rows in list(spans(len(x), 4096)) or [slice(0)]:
        z = near.kernel.embed_all(x[rows]).double()
        witnesses, peers = nearest(z, near.z, _WITNESSES), nearest(z, near.held_z, _MISSES[-1])
        parts.append(torch.stack(_of_neighbours(model.training, near, rate[rows], witnesses, peers), 2))
    return torch.cat([torch.stack(found, 2), torch.cat(parts)], 2), rate * exposure


def _of_machines(model: Model, members: list[Tensor], rate: Tensor, exposure: Tensor) -> list[Tensor]:
    """The prediction itself, and how far the machines stray from it."""
    pairs = zip(model.machines, members, strict=True)
    strays = [machine.weight * (model.loss.link(own) - rate).abs() for machine, own in pairs]
    return [rate * exposure, torch.stack(strays).sum(0) * exposure]


def _of_neighbours(
    training: Training,
    near: _Neighbourhood,
    rate: Tensor,
    witnesses: tuple[Tensor, Tensor],
    peers: tuple[Tensor, Tensor],
) -> list[Tensor]:
    """How far away the witnesses are, how far their targets stray, and the held-out errors nearby."""
    distances, found = witnesses
    strays = (training.data.y[near.rows[found]] - rate[:, None]).abs()
    return [
        *(
            _average(distances[:, :count, None], distances[:, :count]).expand_as(rate)
            for count in (_WITNESSES, 1)
        ),
        *(_average(strays[:, :count], distances[:, :count]) for count in (3, _WITNESSES)),
        *(_average(near.misses[peers[1][:, :count]], peers[0][:, :count]) for count in _MISSES),
    ]


def _average(values: Tensor, distances: Tensor) -> Tensor:
    """The mean of `values` (n, k, t) over the neighbours that were not hidden; NaN if all were."""
    return values.masked_fill(distances.isinf()[:, :, None], torch.nan).nanmean(1)


@remembered
def _neighbourhood(model: Model) -> _Neighbourhood:
    kernel, data, held_out = spatial_kernel(model), model.kept.data, model.kept.held_out
    rows = torch.randperm(len(model.kept.solved), generator=data.generator())[:_MOST_ROWS]
    held = held_once(model.kept)[:_MOST_HELD]
    z, held_z = (kernel.embed_all(data.x[part]).double() for part in (rows, held_out.rows[held]))
    misses = (data.y[held_out.rows[held]] - model.loss.link(held_out.raw[held])).abs()
    return _Neighbourhood(kernel, rows, z, held, held_z, misses)
