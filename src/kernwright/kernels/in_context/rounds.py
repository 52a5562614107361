"""Learning a kernel in rounds: solve some support rows, and step as the networks advise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from kernwright.errors import InputError
from kernwright.kernels.in_context.gradients import gradient_statistics, neighbourhoods
from kernwright.kernels.in_context.network import Memory, Network, Signals
from kernwright.kernels.in_context.support import MIDDLING, Answer, State, Support

_ROWS_FOR_A_BLOCK = 1_200  # Each so many rows add a block to the first rounds.
_SMALL = 1_200  # Rows, up to which a round reads them all in a few full blocks.
_NOISY = 0.6  # The share of the variance left unexplained, from which every other round is skipped.


@dataclass(frozen=True)
class Effort:
    """How much of the support set the networks look at."""

    rounds: int
    size: int = 320  # The most rows in a block.
    blocks: int = 8  # The most blocks in a round, so that the cost does not grow with the table.
    fewest: int = 8  # The blocks in the first rounds, whose steps are coarse.
    averaged: int = 1  # The last rounds, whose kernels are averaged. It evens out the luck of the blocks.

    @classmethod
    def usual(cls, rows: int) -> "Effort":
        """More rows can determine more parameters, which takes more rounds and more blocks."""
        rounds = min(16, round(max(4, 6 + math.log2(rows / 256), 4 + rows / 320)))
        size, fewest = 240 if _SMALL < rows <= MIDDLING else cls.size, rows // _ROWS_FOR_A_BLOCK
        return cls(rounds, size, fewest=max(2, fewest), averaged=2 if rows > size else 1)

    def blocks_for(self, left: int) -> int:
        """With so many rounds `left`: a quarter of the blocks, then half, and all for the last third."""
        halvings = min(2, 3 * (left - 1) // max(1, self.rounds - 1))
        return min(self.blocks, max(self.fewest, self.blocks >> halvings))


def learn_in_rounds(
    networks: Sequence[Network], support: Support, effort: Effort, generator: torch.Generator
) -> Answer:
    """Read the support rows under the kernel so far, and take the mean of the networks' steps, many times.

    The solves are most of the cost, and the networks share them, so this ensemble is nearly free.
    """
    n, state, states = len(support.y), State.start(support), list[State]()
    memories = tuple(Memory.blank(state) for _ in networks)
    # With many classes, much stays unexplained even where the signal is clear.
    may_skip = n > effort.size and support.y.shape[1] <= 2
    blocks, left = torch.arange(n)[None], effort.rounds
    while left:
        with torch.no_grad():  # The statistics are observations: no gradient passes through them.
            form, ridge, link = state.answer(support)
            if n > effort.size:
                places = form.mixed(form.warped(support.basis))
                blocks = neighbourhoods(places, effort.size, effort.blocks_for(left), generator)
            try:
                statistics = gradient_statistics(support, form, ridge, link, blocks)
            except InputError:
                if not states:
                    raise
                break  # Copies can drive the lengths below what float32 resolves. float64 solves it.
        age, unread = 1 + len(states), min(16, n / blocks.numel())
        progress = [1 / age, 1 / left, math.log(left) - 1, math.log(len(blocks)), math.log(unread)]
        signals = Signals.of(support, statistics, progress)
        advised = (it(support, state, memory, signals) for it, memory in zip(networks, memories, strict=True))
        moved, memories = zip(*advised, strict=True)
        states.append(state := State.mean(moved))
        left -= 2 if may_skip and left > 2 and statistics.unexplained > _NOISY else 1
    return State.mean(states[-effort.averaged :]).answer(support)
