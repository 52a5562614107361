"""The network that turns gradient statistics into the next kernel: a learned optimizer."""

import threading
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu

from kernwright.kernels.in_context.form import totals
from kernwright.kernels.in_context.gradients import (
    SOLVE_FACTS,
    GradientStatistics,
)
from kernwright.kernels.in_context.support import (
    BASIS_FACTS,
    COLUMN_FACTS,
    PER_BASIS,
    PER_COLUMN,
    PER_TABLE,
    TASK_FACTS,
    State,
    Support,
)

_BASIS, _COLUMN, _TABLE, _PAIR = 24, 48, 64, 12  # The widths of the hidden layers.
_SIGNALS, _MOVES = 7, 4  # The numbers made of a statistic, and how many of them a step may follow.
_ROUND_FACTS, _PAIR_FACTS = 5, 10

# For each number of a `State`: how far an untrained network follows its first signal, and the step's unit.
_BASIS_STEPS = ((0.05, 0.1, 0.1, 0.0), (0.4, 0.7, 0.7, 0.15))
_COLUMN_STEPS = ((0.25, 0.4, 0.4, 0.4, 0.1), (1.0, 1.0, 1.0, 1.0, 0.5))
_TABLE_STEPS = (
    (0.2, 0.2, 0.2, 0.2, 0.0, 0.4, 0.4, 0.1, 0.1, 0.1, 0.4, 0.0, 0.0, 0.0, 0.0),
    (1.0, 1.0, 1.0, 1.0, 0.5, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 0.6, 0.3, 0.6, 0.3),
)
_LOADING = threading.Lock()


class Memory(NamedTuple):
    """What one round leaves for the next."""

    basis: Tensor  # (a, _BASIS)
    columns: Tensor  # (d, _COLUMN)
    table: Tensor  # (_TABLE,)
    advice: Tensor  # (_COLUMN,) from the table to every column

    @classmethod
    def blank(cls, state: State) -> "Memory":
        """Before the first round."""
        shapes = (len(state.basis), _BASIS), (len(state.columns), _COLUMN), (_TABLE,), (_COLUMN,)
        return cls(*map(state.table.new_zeros, shapes))


class Signals(NamedTuple):
    """A round's gradient statistics, as the bounded inputs of any network."""

    basis: Tensor  # (a, PER_BASIS, _SIGNALS)
    columns: Tensor  # (d, PER_COLUMN, _SIGNALS)
    table: Tensor  # (PER_TABLE, _SIGNALS)
    share: Tensor  # (d, PER_COLUMN) each column's part in the degrees of freedom used
    extras: Tensor  # (a, 2)
    context: Tensor  # Facts of the task, of the solve and of the round.
    pair_moves: Tensor  # (2, k, k, _MOVES + 1)
    pair_facts: Tensor  # (2, k, k, _PAIR_FACTS)
    axes: Tensor  # (k, k)

    @classmethod
    def of(cls, support: Support, statistics: GradientStatistics, progress: list[float]) -> "Signals":
        by_column = _by_column(support, statistics)
        cost = by_column[0, 2].abs()
        return cls(
            _signals(statistics.basis.mT),
            _signals(by_column.mT),
            _signals(torch.cat([by_column.sum(3), statistics.scalars], 2)),
            (cost / (cost.sum(1, keepdim=True) + 1e-6)).T,
            torch.stack([statistics.agreement.log1p() - 0.7, support.skew_direction.asinh()], 1),
            torch.cat([support.task_facts, statistics.facts, support.y.new_tensor(progress)]),
            *_pair_signals(statistics),
            statistics.axes,
        )


class Network(nn.Module):
    """Three levels, each with a memory: basis functions, their columns, and the table.

    A round passes its statistics up through the levels, and then steps come down. All columns share the
    same weights.
    """

    def __init__(self) -> None:
        super().__init__()
        seen, moves = _SIGNALS + 1, _MOVES + 1
        context = TASK_FACTS + SOLVE_FACTS + _ROUND_FACTS
        self.basis_in = nn.Linear(PER_BASIS * seen + BASIS_FACTS + 2 + _BASIS, _BASIS)
        self.column_in = nn.Linear(PER_COLUMN * (seen + 1) + COLUMN_FACTS + 2 * _BASIS, _COLUMN)
        self.column_memory = nn.GRUCell(_COLUMN, _COLUMN)
        self.table_in = nn.Linear(PER_TABLE * seen + context + 3 * _COLUMN, _TABLE)
        self.table_memory = nn.GRUCell(_TABLE, _TABLE)
        self.down = nn.Linear(_TABLE + context, 2 * _COLUMN + _PAIR)
        self.column_mid = nn.Linear(3 * _COLUMN, _COLUMN)
        self.to_basis = nn.Linear(_COLUMN, _BASIS)
        self.basis_out = _perceptron(3 * _BASIS, 32, PER_BASIS * moves)
        self.column_out = _perceptron(_COLUMN, _COLUMN, PER_COLUMN * moves)
        self.table_out = _perceptron(_TABLE + context, _TABLE, PER_TABLE * moves)
        self.pair_in = nn.Linear(_PAIR_FACTS, _PAIR)
        self.pair_out = _perceptron(_PAIR, _PAIR, moves)

    def forward(
        self, support: Support, state: State, memory: Memory, signals: Signals
    ) -> tuple[State, Memory]:
        """One round: the state after this network's step, and what it remembers."""
        on_basis, on_columns, on_table, share, extras, context, *_ = signals
        inputs = [on_basis.flatten(1), state.basis, support.basis_facts, extras, memory.basis]
        basis = silu(self.basis_in(torch.cat(inputs, 1)))
        inputs = [on_columns.flatten(1), state.columns / 2, share.sqrt(), support.column_facts]
        inputs += [_pooled(basis, support.column, len(share), how) for how in ("mean", "amax")]
        columns = self.column_memory(
            silu(self.column_in(torch.cat(inputs, 1)) + memory.advice), memory.columns
        )
        inputs = [columns.mean(0), columns.amax(0), share[:, :4].mean(1) @ columns]
        inputs += [on_table.flatten(), state.table / 2, context]
        table = self.table_memory(silu(self.table_in(torch.cat(inputs))), memory.table)

        overall = torch.cat([table, context])
        advice, to_columns, to_pairs = self.down(overall).split([_COLUMN, _COLUMN, _PAIR])
        inputs = [columns, columns * to_columns, to_columns.expand_as(columns)]
        told = silu(self.column_mid(torch.cat(inputs, 1)))
        inputs = [basis, _beside(basis, support.slot), self.to_basis(told)[support.column]]
        state = state.moved(
            _step(self.basis_out(torch.cat(inputs, 1)), on_basis, _BASIS_STEPS),
            _step(self.column_out(told), on_columns, _COLUMN_STEPS),
            _step(self.table_out(overall), on_table, _TABLE_STEPS),
            self._turn(signals, to_pairs),
        )
        return state, Memory(basis, columns, table, advice)

    def _turn(self, signals: Signals, advice: Tensor) -> Tensor:
        """The mix's next step, (k, k): one along the directions, and one along the rows' principal axes."""
        moves, facts, axes = signals.pair_moves, signals.pair_facts, signals.axes
        gates = self.pair_out(silu(self.pair_in(facts) + advice))
        along_directions, along_axes = (gates * moves).sum(-1) + 0.06 * moves[..., 0]
        step = (along_directions + axes @ along_axes @ axes.T) / len(axes) ** 0.5
        return step / (1 + step.square().sum() / 3).sqrt()


@cache
def trained() -> tuple[Network, ...]:
    """The two networks that ship in the package.

    One was trained for point predictions, and one further for the whole distribution. They overfit in
    different ways, so the mean of their steps does better than either.
    """
    return tuple(map(_loaded, ("point", "distribution")))


def _loaded(name: str) -> Network:
    with _LOADING, torch.random.fork_rng(devices=[]):  # Building layers draws from the user's random stream.
        network = Network().float()
    network.load_state_dict(safetensors.torch.load((files(__package__) / f"{name}.safetensors").read_bytes()))
    return network.requires_grad_(False)


def _perceptron(inputs: int, width: int, outputs: int) -> nn.Sequential:
    """Two layers that start out answering almost 0."""
    last = nn.Linear(width, outputs)
    nn.init.normal_(last.weight, std=0.01 / width**0.5)
    nn.init.zeros_(last.bias)
    return nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), last)


def _by_column(support: Support, statistics: GradientStatistics) -> Tensor:
    """The statistics of each column's own numbers, (2, 3, PER_COLUMN, d)."""
    d, straight = len(support.column_facts), torch.stack([support.straight, support.straight.square()])
    from_basis = torch.cat(
        [statistics.basis[:, :, 1:3], statistics.basis[:, :, :1] * straight[:, None, None]], 2
    )
    return torch.cat(
        [totals(statistics.slots, support.slot_column, d), totals(from_basis, support.column, d)], 2
    )


def _signals(sums: Tensor, size: Tensor | None = None) -> Tensor:
    """Statistics (2, 3, ...) as bounded inputs (..., _SIGNALS). All but the last keep their sign."""
    (evidence, left_out, cost), (evidence_noise, left_out_noise, _) = sums
    size = (evidence + cost).abs() + cost.abs() + 1e-4 if size is None else size
    ratios = [
        2 * evidence / size,  # MacKay's update of a variance, which is a safe step on its own
        evidence / (evidence_noise + 1e-6).sqrt() / 2,
        left_out / (left_out_noise + 1e-6).sqrt() / 2,
        2 * evidence / (evidence_noise + 2),  # Newton's step, with the noise as its curvature
        evidence / 2,
        left_out / 2,
    ]
    return torch.cat([torch.stack(ratios, -1).asinh(), (size[..., None] + 1e-3).log() / 4], -1)


def _pair_signals(statistics: GradientStatistics) -> tuple[Tensor, Tensor]:
    """For each pair of directions: the numbers that flip with either's sign, and those that do not."""
    evidence, _, cost = statistics.pairs[0].diagonal(0, -2, -1)
    size = ((evidence + cost).abs() + cost.abs() + 1e-3).sqrt()
    signals = _signals(statistics.pairs, size[:, :, None] * size[:, None])
    variance = statistics.covariance.diagonal(0, 1, 2)
    spread = (variance.abs() + 1e-5 * variance.max() + 1e-12).sqrt()
    same = torch.diag_embed(torch.ones_like(spread))
    correlation = same + (1 - same) * (statistics.covariance / spread[:, :, None] / spread[:, None])
    logs = (spread / spread.max()).log() / 3
    facts = [
        *signals[..., :3].abs().unbind(-1),
        signals[..., 1] * signals[..., 2],
        signals[..., -1],
        correlation.square(),
        logs[:, :, None] + logs[:, None],
        (logs[:, :, None] - logs[:, None]).abs(),
        same,
        same.new_tensor([0, 1])[:, None, None].expand_as(same),
    ]
    return torch.cat([signals[..., :_MOVES], correlation[..., None]], -1), torch.stack(facts, -1)


def _pooled(basis: Tensor, column: Tensor, size: int, how: str) -> Tensor:
    index = column[:, None].expand_as(basis)
    return basis.new_zeros(size, _BASIS).scatter_reduce(0, index, basis, how, include_self=False)


def _beside(basis: Tensor, slot: Tensor) -> Tensor:
    """For each ramp, the sum over the ramps next to it."""
    joined = (slot[1:] == slot[:-1])[:, None]
    return pad(basis[1:] * joined, (0, 0, 0, 1)) + pad(basis[:-1] * joined, (0, 0, 1, 0))


def _step(out: Tensor, signals: Tensor, sizes: tuple[tuple[float, ...], ...]) -> Tensor:
    """The usual step, gated steps along the signals, and a free one."""
    usual, unit = out.new_tensor(sizes)
    out = out.unflatten(-1, (-1, _MOVES + 1))
    chosen = (out[..., 1:] * signals[..., :_MOVES]).sum(-1) + out[..., 0]
    return (usual * signals[..., 0] + 0.5 * chosen) * unit
