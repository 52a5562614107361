"""Naive forecasts, which are looked up and not solved for."""

from dataclasses import dataclass

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.expansions.base import Attribution, Expansion, Votes
from kernwright.runtime.records import record


@record("slots")
@dataclass(frozen=True, eq=False)
class Slots:
    """Maps each row to an integer id for its series, and an integer index for its period."""

    axis: int  # The feature that holds the time.
    start: float
    step: float
    season: int
    keys: Tensor  # (k,) the integer features that identify a series
    low: Tensor  # (k,) one below their training values
    high: Tensor  # (k,) one above their training values

    def periods(self, x: Tensor) -> Tensor:
        """The period of each encoded row, (n,)."""
        return ((x[:, self.axis].nan_to_num(self.start) - self.start) / self.step).round().long()

    def series(self, x: Tensor) -> Tensor:
        """The series of each encoded row, (n,): its keys, read as the digits of a mixed-radix number."""
        keys = x[:, self.keys].nan_to_num(-torch.inf).clamp(self.low, self.high)
        sizes = self.high - self.low + 1
        return ((keys.round() - self.low) @ (sizes.cumprod(0) / sizes)).long()


@record("last_season")
@dataclass(frozen=True, eq=False)
class LastSeason(Expansion):
    """The seasonal naive forecast: the latest target for each series and phase of the season."""

    slots: Slots
    known: Tensor  # (s,) the series, sorted
    source: Tensor  # (s, season) the period that each term repeats
    terms: Tensor  # (s, season, t)

    def _find(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        series = self.slots.series(x)
        at = torch.searchsorted(self.known, series).clamp(max=len(self.known) - 1)
        return at, self.slots.periods(x) % self.slots.season, self.known[at] == series

    def _sum(self, x: Tensor) -> Tensor:
        at, phase, found = self._find(x)
        return self.terms[at, phase] * found[:, None]

    def votes_by_rows(self) -> bool:
        return True

    def row_attribution(self, rows: Data, ridge: Tensor, *, linked: bool) -> Attribution:
        series, periods = self.slots.series(rows.x), self.slots.periods(rows.x)

        def attribute(x: Tensor, gain: Tensor) -> Votes:
            at, phase, _ = self._find(x)
            same = (self.slots.series(x)[:, None] == series) & (self.source[at, phase][:, None] == periods)
            shares = torch.nn.functional.normalize(same * rows.weights(), p=1, eps=1e-300)
            return Votes(shares * (self._sum(x) * gain).sum(1, keepdim=True), shares, same.double())

        return attribute


@record("given_guess")
@dataclass(frozen=True, eq=False)
class ForecastColumn(Expansion):
    """A feature that is already a forecast of the target. With none, the forecast is 0."""

    feature: int | None

    def _sum(self, x: Tensor) -> Tensor:
        return x.new_zeros(len(x), 1) if self.feature is None else x[:, self.feature, None].nan_to_num()
