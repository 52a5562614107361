"""The learned split kernel, which acts like a smooth forest."""

from collections.abc import Sequence

from torch import Tensor

from kernwright.data.columns.kinds import Feature
from kernwright.kernels.radial.warped import Warped


class Split(Warped, name="split"):
    """k(x, x') = exp(-|z - z'|^p), where z holds every weighted ramp as a dimension of its own.

    The squared distance is then a weighted count of the soft splits that part two rows. The weights and
    p are learned. Its parameters are those of `Metric`.
    """

    _power_start = 2.5

    def ramp_weights(self) -> Tensor:
        """What each ramp and indicator is multiplied by."""
        return 0.4 * self.gains() * self.ramps_.heights.sqrt()

    def embed(self, x: Tensor) -> Tensor:
        return self.ramps_(x) * self.ramp_weights()

    def width(self, features: Sequence[Feature]) -> int:
        return super().width(features) + (self.n_ramps - 1) * sum(not feature.levels for feature in features)
