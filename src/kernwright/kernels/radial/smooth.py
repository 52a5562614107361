"""The Gaussian kernel for a target with next to no noise, such as a simulator's."""

import torch

from kernwright.data.rows.data import Data
from kernwright.kernels.base import Tags
from kernwright.kernels.descent import Schedule
from kernwright.kernels.radial.rbf import RBF
from kernwright.linalg.leave_one_out import Spectrum
from kernwright.losses import loss_for

_ROWS = 500
_LENGTHS = (1.0, 2.0, 4.0)  # Times the rows' typical distance from their mean.
_RIDGES = torch.logspace(-10, 0, 11, dtype=torch.float64)


class Smooth(RBF, name="smooth"):
    """`RBF`, with the length and the ridge that best predict each of 500 rows from the others.

    Gradient steps work in float32, and stop at a ridge near 1e-5. This search goes down to 1e-10.
    """

    tags = Tags(float32=True, overshoots=True)

    def __init__(self) -> None:
        super().__init__()

    def fit(self, data: Data, schedule: Schedule) -> float:
        rows = loss_for(data).working(data.sample(_ROWS))
        _, length, ridge = self._search(rows)
        self.log_length_scale_.data += torch.tensor(length).log()
        return ridge * float(rows.weights().mean())

    @torch.no_grad()
    def _search(self, rows: Data) -> tuple[float, float, float]:
        """The least left-out error as a share of the spread, and the length's factor and ridge behind it."""
        z, y, found = self.embed(rows.x), (rows.y - rows.mean()) / rows.spread(), []
        for length in _LENGTHS:
            spectrum = Spectrum(self(z / length, z / length), y)
            errors = spectrum.left_out(_RIDGES).sqrt()
            found.append((float(errors.min()), length, float(_RIDGES[errors.argmin()])))
        return min(found)
