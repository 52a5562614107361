"""The Gaussian kernel for a target with next to no noise, such as a simulator's."""

import torch

from kernwright.data.rows.data import Data
from kernwright.kernels.radial.rbf import RBF
from kernwright.losses import loss_for

_ROWS = 500
_LENGTHS = (1.0, 2.0, 4.0)  # Times the rows' typical distance from their mean.
_RIDGES = torch.logspace(-10, 0, 11, dtype=torch.float64)


class Smooth(RBF, name="smooth"):
    """`RBF`, with the length and the ridge that best predict each of 500 rows from the others.

    Gradient steps work in float32, and stop at a ridge near 1e-5. This search goes down to 1e-10.
    """

    descends = False

    def __init__(self) -> None:
        super().__init__()

    def settle(self, data: Data, *, linked: bool) -> float:
        rows = loss_for(data).working(data.sample(_ROWS))
        _, length, ridge = self.search(rows)
        self.log_length_scale_.data += torch.tensor(length).log()
        return ridge * float(rows.weights().mean())

    @torch.no_grad()
    def search(self, rows: Data) -> tuple[float, float, float]:
        """The least left-out error as a share of the spread, and the length's factor and ridge behind it."""
        z, y, found = self.embed(rows.x), (rows.y - rows.mean()) / rows.spread(), []
        for length in _LENGTHS:
            values, vectors = torch.linalg.eigh(self(z / length, z / length))
            inverses = 1 / (values.clamp(min=0)[:, None] + _RIDGES)
            coef = torch.tensordot(vectors, inverses[..., None] * (vectors.T @ y)[:, None], 1)
            errors = (coef / (vectors.square() @ inverses)[..., None]).square().mean((0, 2)).sqrt()
            found.append((float(errors.min()), length, float(_RIDGES[errors.argmin()])))
        return min(found)
