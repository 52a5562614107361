"""The network that turns readings into the next kernel. Its weights are shared by all columns."""

import math
import threading
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu

from kernwright.errors import InputError
from kernwright.kernels.in_context.form import totals
from kernwright.kernels.in_context.readings import SOLVE_FACTS, Readings, neighbourhoods, read
from kernwright.kernels.in_context.state import PER_ATOM, PER_COLUMN, PER_TABLE, Answer, State
from kernwright.kernels.in_context.support import ATOM_FACTS, COLUMN_FACTS, TASK_FACTS, Support

_ATOM, _COLUMN, _TABLE, _PAIR = 24, 48, 64, 12  # The widths of the hidden layers.
_SIGNALS, _MOVES = 7, 4  # The numbers made of a reading, and how many of them a step may follow.
_ROUND_FACTS, _PAIR_FACTS = 5, 10
_ROWS_FOR_A_BLOCK = 1_200

# For each number of a `State`: how far an untrained network follows its first signal, and the step's unit.
_ATOM_STEPS = ((0.05, 0.1, 0.1, 0.0), (0.4, 0.7, 0.7, 0.15))
_COLUMN_STEPS = ((0.25, 0.4, 0.4, 0.4, 0.1), (1.0, 1.0, 1.0, 1.0, 0.5))
_TABLE_STEPS = (
    (0.2, 0.2, 0.2, 0.2, 0.0, 0.4, 0.4, 0.1, 0.1, 0.1, 0.4, 0.0, 0.0, 0.0, 0.0),
    (1.0, 1.0, 1.0, 1.0, 0.5, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 0.6, 0.3, 0.6, 0.3),
)
_LOADING = threading.Lock()


@dataclass(frozen=True)
class Effort:
    """How much of the support set the network looks at."""

    rounds: int
    size: int = 320  # The most rows in a block.
    blocks: int = 8  # The most blocks in a round, so that the cost does not grow with the table.
    fewest: int = 8  # The blocks in the first rounds, whose steps are coarse.
    averaged: int = 1  # The last rounds, whose kernels are averaged. It evens out the luck of the blocks.

    @classmethod
    def usual(cls, rows: int) -> "Effort":
        """More rows can settle more numbers, and that takes more rounds, and more blocks from the start."""
        rounds = min(12, max(4, round(6 + math.log2(rows / 256))))
        return cls(rounds, fewest=max(2, rows // _ROWS_FOR_A_BLOCK), averaged=2 if rows > cls.size else 1)

    def blocks_for(self, left: int) -> int:
        """With so many rounds `left`: a quarter of the blocks, then half, and all for the last third."""
        halvings = min(2, 3 * (left - 1) // max(1, self.rounds - 1))
        return min(self.blocks, max(self.fewest, self.blocks >> halvings))


class _Memory(NamedTuple):
    """What one round leaves for the next."""

    atoms: Tensor  # (a, _ATOM)
    columns: Tensor  # (d, _COLUMN)
    table: Tensor  # (_TABLE,)
    advice: Tensor  # (_COLUMN,) from the table to every column


class Network(nn.Module):
    """Three levels, each with a memory: atoms, their columns, and the table.

    A round passes its readings up through the levels, and then steps come down.
    """

    def __init__(self) -> None:
        super().__init__()
        seen, moves = _SIGNALS + 1, _MOVES + 1
        context = TASK_FACTS + SOLVE_FACTS + _ROUND_FACTS
        self.atom_in = nn.Linear(PER_ATOM * seen + ATOM_FACTS + 2 + _ATOM, _ATOM)
        self.column_in = nn.Linear(PER_COLUMN * (seen + 1) + COLUMN_FACTS + 2 * _ATOM, _COLUMN)
        self.column_memory = nn.GRUCell(_COLUMN, _COLUMN)
        self.table_in = nn.Linear(PER_TABLE * seen + context + 3 * _COLUMN, _TABLE)
        self.table_memory = nn.GRUCell(_TABLE, _TABLE)
        self.down = nn.Linear(_TABLE + context, 2 * _COLUMN + _PAIR)
        self.column_mid = nn.Linear(3 * _COLUMN, _COLUMN)
        self.to_atoms = nn.Linear(_COLUMN, _ATOM)
        self.atom_out = _perceptron(3 * _ATOM, 32, PER_ATOM * moves)
        self.column_out = _perceptron(_COLUMN, _COLUMN, PER_COLUMN * moves)
        self.table_out = _perceptron(_TABLE + context, _TABLE, PER_TABLE * moves)
        self.pair_in = nn.Linear(_PAIR_FACTS, _PAIR)
        self.pair_out = _perceptron(_PAIR, _PAIR, moves)

    def forward(self, support: Support, effort: Effort, generator: torch.Generator) -> Answer:
        """Read the support rows under the kernel so far, and move it, round after round."""
        n, state, zeros = len(support.y), State.start(support), support.y.new_zeros
        memory = _Memory(
            zeros(len(state.atoms), _ATOM), zeros(len(state.columns), _COLUMN), zeros(_TABLE), zeros(_COLUMN)
        )
        blocks, states = torch.arange(n)[None], list[State]()
        for done, left in enumerate(range(effort.rounds, 0, -1)):
            with torch.no_grad():  # Readings are observations: no gradient passes through them.
                form, ridge, link = state.answer(support)
                if n > effort.size:
                    places = form.points(support.atoms).mixed
                    blocks = neighbourhoods(places, effort.size, effort.blocks_for(left), generator)
                try:
                    readings = read(support, form, ridge, link, blocks)
                except InputError:
                    if not states:
                        raise
                    break  # Copies can drive the lengths below what float32 resolves. float64 solves it.
            unread = min(16, n / blocks.numel())
            progress = [1 / (1 + done), 1 / left, math.log(left) - 1, math.log(len(blocks)), math.log(unread)]
            context = torch.cat([support.task_facts, readings.facts, support.y.new_tensor(progress)])
            state, memory = self._round(support, state, memory, readings, context)
            states.append(state)
        return State.mean(states[-effort.averaged :]).answer(support)

    def _round(
        self, support: Support, state: State, memory: _Memory, readings: Readings, context: Tensor
    ) -> tuple[State, _Memory]:
        by_column = _by_column(support, readings)
        on_atoms, on_columns = _signals(readings.atoms.mT), _signals(by_column.mT)
        on_table = _signals(torch.cat([by_column.sum(3), readings.scalars], 2))
        cost = by_column[0, 2].abs()
        share = (cost / (cost.sum(1, keepdim=True) + 1e-6)).T  # Each column's part in the freedom used.

        extras = torch.stack([readings.agreement.log1p() - 0.7, support.tilt.asinh()], 1)
        inputs = [on_atoms.flatten(1), state.atoms, support.atom_facts, extras, memory.atoms]
        atoms = silu(self.atom_in(torch.cat(inputs, 1)))
        inputs = [on_columns.flatten(1), state.columns / 2, share.sqrt(), support.column_facts]
        inputs += [_pooled(atoms, support.column, len(share), how) for how in ("mean", "amax")]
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
        inputs = [atoms, _beside(atoms, support.slot), self.to_atoms(told)[support.column]]
        state = state.moved(
            _step(self.atom_out(torch.cat(inputs, 1)), on_atoms, _ATOM_STEPS),
            _step(self.column_out(told), on_columns, _COLUMN_STEPS),
            _step(self.table_out(overall), on_table, _TABLE_STEPS),
            self._turn(readings, to_pairs),
        )
        return state, _Memory(atoms, columns, table, advice)

    def _turn(self, readings: Readings, advice: Tensor) -> Tensor:
        """The mix's next step, (k, k): one along the basis, and one along the rows' principal axes."""
        moves, facts = _pair_signals(readings)
        gates = self.pair_out(silu(self.pair_in(facts) + advice))
        along_basis, along_axes = (gates * moves).sum(-1) + 0.06 * moves[..., 0]
        step = (along_basis + readings.axes @ along_axes @ readings.axes.T) / len(readings.axes) ** 0.5
        return step / (1 + step.square().sum() / 3).sqrt()


@cache
def trained() -> Network:
    """The network with the weights that ship in the package."""
    with _LOADING, torch.random.fork_rng(devices=[]):  # Building layers draws from the user's random stream.
        network = Network().float()
    network.load_state_dict(safetensors.torch.load((files(__package__) / "weights.safetensors").read_bytes()))
    return network.requires_grad_(False)


def _perceptron(inputs: int, width: int, outputs: int) -> nn.Sequential:
    """Two layers that start out answering almost 0."""
    last = nn.Linear(width, outputs)
    nn.init.normal_(last.weight, std=0.01 / width**0.5)
    nn.init.zeros_(last.bias)
    return nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), last)


def _by_column(support: Support, readings: Readings) -> Tensor:
    """The readings of each column's own numbers, (2, 3, PER_COLUMN, d)."""
    d, straight = len(support.column_facts), torch.stack([support.straight, support.straight.square()])
    from_atoms = torch.cat([readings.atoms[:, :, 1:3], readings.atoms[:, :, :1] * straight[:, None, None]], 2)
    return torch.cat(
        [totals(readings.slots, support.slot_column, d), totals(from_atoms, support.column, d)], 2
    )


def _signals(sums: Tensor, size: Tensor | None = None) -> Tensor:
    """Readings (2, 3, ...) as bounded numbers (..., _SIGNALS). All but the last share the readings' sign."""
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


def _pair_signals(readings: Readings) -> tuple[Tensor, Tensor]:
    """For each pair of directions: the numbers that flip with either's sign, and those that do not."""
    evidence, _, cost = readings.pairs[0].diagonal(0, -2, -1)
    size = ((evidence + cost).abs() + cost.abs() + 1e-3).sqrt()
    signals = _signals(readings.pairs, size[:, :, None] * size[:, None])
    variance = readings.covariance.diagonal(0, 1, 2)
    spread = (variance.abs() + 1e-5 * variance.max() + 1e-12).sqrt()
    same = torch.diag_embed(torch.ones_like(spread))
    correlation = same + (1 - same) * (readings.covariance / spread[:, :, None] / spread[:, None])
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


def _pooled(atoms: Tensor, column: Tensor, size: int, how: str) -> Tensor:
    index = column[:, None].expand_as(atoms)
    return atoms.new_zeros(size, _ATOM).scatter_reduce(0, index, atoms, how, include_self=False)


def _beside(atoms: Tensor, slot: Tensor) -> Tensor:
    """For each ramp, the sum over the ramps next to it."""
    joined = (slot[1:] == slot[:-1])[:, None]
    return pad(atoms[1:] * joined, (0, 0, 0, 1)) + pad(atoms[:-1] * joined, (0, 0, 1, 0))


def _step(out: Tensor, signals: Tensor, sizes: tuple[tuple[float, ...], ...]) -> Tensor:
    """The usual step, gated steps along the signals, and a free one."""
    usual, unit = out.new_tensor(sizes)
    out = out.unflatten(-1, (-1, _MOVES + 1))
    chosen = (out[..., 1:] * signals[..., :_MOVES]).sum(-1) + out[..., 0]
    return (usual * signals[..., 0] + 0.5 * chosen) * unit
