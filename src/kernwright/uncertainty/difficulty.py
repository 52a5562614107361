"""The error to expect of one prediction, learned from the signals of held-out rows."""

from dataclasses import dataclass

import torch
from torch import Tensor

from kernwright.data.rows.data import Data
from kernwright.runtime.records import record
from kernwright.uncertainty.signals import REMOTENESS

_KNOTS = torch.tensor([0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99], dtype=torch.float64)
_RIDGES = torch.tensor([1e9, 256, 64, 16, 4, 1], dtype=torch.float64)
_PARTS, _PERIODS = 10, 5
_UNIT = 1.5  # Of the mean error: added before the logarithm, so that lucky hits do not steer the fit.
_LEAST = 0.05  # Of that unit.
_TRUST = 0.9  # An estimated size is partly noise, so it counts with this power.


@record("difficulty")
@dataclass(frozen=True, eq=False)
class Difficulty:
    """exp of a sum of piecewise linear curves, one per signal, each flat beyond the held-out rows' range.

    A row more remote from its witnesses than the held-out rows were gets more in proportion, up to `most`.
    """

    knots: Tensor  # (s, k)
    coef: Tensor  # (1 + s × k,)
    unit: float
    most: float  # The error of a model that knows nothing.

    @classmethod
    def fit(cls, found: Tensor, misses: Tensor, rows: Data, most: float) -> tuple["Difficulty", Tensor]:
        """Fit the signals (q, s) of `rows` to their absolute errors (q,).

        With it comes the difficulty that each row gets from the other parts of the rows, or the earlier ones.
        """
        knots = found.nanquantile(_KNOTS, dim=0).T.nan_to_num().contiguous()
        unit = _UNIT * float(misses.mean()) or 1e-300
        basis, target = _basis(found, knots), (misses / unit).log1p()
        part = rows.parts(_PARTS if rows.times is None else _PERIODS)
        guesses = target.mean().repeat(len(_RIDGES), len(target))
        for k in part.unique():
            if (others := rows.apart_from(part == k)).any():
                guesses[:, part == k] = _ridges(basis[others], target[others]) @ basis[part == k].T
        best = int((guesses - target).square().sum(1).argmin())
        fitted = cls(knots, _ridges(basis, target)[best], unit, most)
        return fitted, fitted._size(guesses[best], found)

    def __call__(self, found: Tensor) -> Tensor:
        return self._size(_basis(found, self.knots) @ self.coef, found)

    def _size(self, logarithm: Tensor, found: Tensor) -> Tensor:
        size = self.unit * (logarithm.expm1().clamp(min=0) + _LEAST) ** _TRUST
        stretch = (found[:, REMOTENESS] / self.knots[REMOTENESS, -1]).nan_to_num(1)
        return size.maximum((size * stretch).clamp(max=self.most))


def _basis(found: Tensor, knots: Tensor) -> Tensor:
    """A constant, and per signal a ramp between each pair of knots and their sum, which favours a trend."""
    ramps = ((found[:, :, None] - knots[:, :-1]) / knots.diff()).clamp(0, 1).nan_to_num(0.5)
    ramps = (ramps - 0.5) * (knots.diff() > 1e-14 * knots.abs().amax(1, keepdim=True))
    return torch.cat([found.new_ones(len(found), 1), ramps.flatten(1), ramps.sum(2)], 1)


def _ridges(basis: Tensor, target: Tensor) -> Tensor:
    """The coefficients for each of the ridges, (ridges, columns). The constant is free."""
    penalty = _RIDGES[:, None] * (torch.arange(basis.shape[1]) > 0)
    return torch.linalg.solve(basis.T @ basis + penalty.diag_embed(), (target @ basis).expand_as(penalty))
