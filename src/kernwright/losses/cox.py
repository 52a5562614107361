"""Time to an event, by Cox's partial likelihood. Targets are (time, event); raw is the log hazard."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.losses.base import Loss, LossOptions, standard_error
from kernwright.losses.tweedie import Tweedie
from kernwright.runtime.records import record
from kernwright.runtime.threads import checkpoint

_PAIRS_AT_ONCE = 1 << 19


@dataclass(frozen=True)
class RiskSets:
    """The risk set at each event time, with Efron's (1977) correction for tied events."""

    times: Tensor  # (m,) distinct, ascending
    at: Tensor  # (n,) each row's place in `times`
    events: Tensor  # (e,) the rows with an event
    tie_fraction: Tensor  # (e,) Efron's fraction: the event's rank among its ties, over their number

    @classmethod
    def of(cls, y: Tensor) -> "RiskSets":
        times, at = y[:, 0].unique(return_inverse=True)
        events = y[:, 1].nonzero()[:, 0]
        events = events[at[events].argsort(stable=True)]
        when = at[events]
        rank = torch.arange(len(events), device=y.device) - torch.searchsorted(when, when)
        return cls(times, at, events, rank.to(y.dtype) / when.bincount()[when])

    def _by_time(self, rows: Tensor | slice, values: Tensor) -> Tensor:
        return values.new_zeros(len(self.times)).index_add(0, self.at[rows], values)

    def totals(self, risk: Tensor) -> Tensor:
        """The summed `risk` (n,) of each event's risk set, (e,)."""
        remaining = self._by_time(slice(None), risk).flip(0).cumsum(0).flip(0)
        tied, when = self._by_time(self.events, risk[self.events]), self.at[self.events]
        return remaining[when] - self.tie_fraction * tied[when]

    def hazard(self, risk: Tensor) -> Tensor:
        """The baseline cumulative hazard at each of `times`."""
        return self._by_time(self.events, 1 / self.totals(risk)).cumsum(0)

    def expected(self, risk: Tensor) -> Tensor:
        """The number of events that each row was expected to have had by its time, (n,)."""
        spared = self._by_time(self.events, self.tie_fraction / self.totals(risk))
        exposure = self.hazard(risk)[self.at]
        return risk * exposure.index_add(0, self.events, -spared[self.at[self.events]])


def _risk(raw: Tensor) -> tuple[Tensor, Tensor]:
    """Log hazards shifted to a largest value of 0, which changes no likelihood, and their exponentials."""
    shifted = (raw[:, 0] - raw.detach().max()).clamp(min=-600 if raw.dtype == torch.float64 else -80)
    return shifted, shifted.exp()


@record("cox")
@dataclass(frozen=True, eq=False)
class Cox(Loss):
    """Minus the log partial likelihood. Its terms depend on all the rows given, which form the risk sets."""

    task = "survival"
    measure = "share of pairs misordered"
    censored = True
    dispersed = False
    logarithmic = True

    @classmethod
    def create(cls, data: Data, options: LossOptions) -> "Cox":
        if data.weight is not None:
            raise InputError(
                "Survival takes no row weights other than 0 and 1. Repeat a row to weigh it more."
            )
        if not data.y[:, 1].any():
            raise InputError("Every row is censored, so there is no event to learn from.")
        return cls()

    def pointwise(self, raw: Tensor, y: Tensor) -> Tensor:
        sets, (shifted, risk) = RiskSets.of(y), _risk(raw)
        terms = sets.totals(risk).log().to(risk.dtype) - shifted[sets.events]
        return torch.zeros_like(risk).index_add(0, sets.events, terms)

    def gradient(self, raw: Tensor, y: Tensor) -> Tensor:
        return self.curvature(raw, y) - y[:, 1:]

    def curvature(self, raw: Tensor, y: Tensor) -> Tensor:
        """A diagonal that bounds the whole Hessian from above."""
        return RiskSets.of(y).expected(_risk(raw)[1])[:, None]

    def link(self, raw: Tensor) -> Tensor:
        return raw.exp()

    def answer(self, raw: Tensor) -> Tensor:
        return raw

    def baseline(self, data: Data) -> Tensor:
        return data.y.new_zeros(1)

    def error(self, raw: Tensor, y: Tensor, weight: Tensor) -> float:
        """One minus Harrell's concordance index."""
        return 1 - _concordance(raw, y)[0]

    def influence(self, raw: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        return -_concordance(raw, y)[1]

    def score(self, raw: Tensor, baseline: Tensor, rows: Data) -> tuple[float, float]:
        index, influence = _concordance(raw, rows.y)
        return index, standard_error(influence, rows)

    def measures(self, raw: Tensor, rows: Data) -> dict[str, float]:
        return {"concordance": self.score(raw, raw, rows)[0], "events": int(rows.y[:, 1].sum())}

    def uneventful(self, data: Data) -> Tensor:
        return data.y[:, 1] == 0

    def for_trees(self, data: Data) -> Data:
        """The Poisson form of the Cox model, with the pooled hazard as exposure (Whitehead, 1980)."""
        exposure = self.curvature(data.y.new_zeros(len(data), 1), data.y).clamp(min=1 / len(data))
        rates = data.y[:, 1:] / exposure
        return replace(data, y=rates, weight=exposure[:, 0]).with_task(loss=Tweedie(1.0))

    def working(self, data: Data) -> Data:
        counts = self.for_trees(data)
        # Adding half an event to the exposure bounds the working response of an early event.
        exposure = counts.weights()[:, None]
        y = (data.y[:, 1:] - exposure) / (exposure + data.y[:, 1:] / 2)
        return replace(data, y=y, weight=(exposure + data.y[:, 1:] / 2)[:, 0] / 2).with_task(loss=None)


def _concordance(raw: Tensor, y: Tensor) -> tuple[float, Tensor]:
    """Harrell's concordance index, and each row's jackknife influence on it. Without pairs, 0.5 and NaN."""
    concordant, pairs = concordant_pairs(raw, y)
    index = float(concordant.sum() / pairs.sum()) if pairs.any() else 0.5
    return index, 2 * (concordant - index * pairs) / pairs.sum()


def concordant_pairs(raw: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """For each row, the number of its concordant pairs (a tie counts half) and of its comparable pairs.

    A pair is comparable when one row has its event while the other is known to be still at risk.
    """
    time, event, risk = y[:, 0], y[:, 1] > 0, raw[:, 0]
    concordant, pairs = torch.zeros_like(time), torch.zeros_like(time)
    for first in event.nonzero()[:, 0].split(max(1, _PAIRS_AT_ONCE // max(1, len(y)))):
        checkpoint()
        ordered = (time[first, None] < time) | ((time[first, None] == time) & ~event)
        credit = (risk[first, None] - risk).sign_().add_(1).mul_(ordered) / 2
        for total, block in ((concordant, credit), (pairs, ordered.to(concordant.dtype))):
            total.add_(block.sum(0)).index_add_(0, first, block.sum(1))
    return concordant, pairs
