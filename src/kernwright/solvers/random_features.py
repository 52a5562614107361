"""Ridge regression on random features of the kernel."""

from kernwright.data.rows.data import Data
from kernwright.errors import InputError
from kernwright.expansions import FeatureExpansion
from kernwright.kernels.base import Kernel, device_for
from kernwright.kernels.radial.waves import draw_waves, has_waves
from kernwright.runtime.device import sent
from kernwright.runtime.parameters import require_count
from kernwright.solvers.base import PrefixSolver, Shape, Solution
from kernwright.solvers.streaming import stream_ridge, streaming_bytes


class RandomFeatures(PrefixSolver, name="random_features"):
    """Approximates the kernel by m random Fourier features (Rahimi and Recht, 2007).

    It serves the radial kernels, of any exponent, and Yat, and streams the rows: O(n m²) time, O(m²) memory.

    Parameters
    ----------
    n_features : int
        m.
    """

    def __init__(self, n_features: int = 1024) -> None:
        self.n_features = n_features

    def check(self, kernel: Kernel) -> None:
        require_count(self, "n_features")
        if not has_waves(kernel):
            raise InputError(
                f"The random_features solver needs a radial kernel or Yat, and the {kernel.name} kernel is "
                "neither. Use solver='nystrom' for it."
            )

    def memory(self, shape: Shape) -> int:
        return streaming_bytes(shape, self.n_features)

    def _solve(self, kernel: Kernel, data: Data, alpha: float, sizes: tuple[int, ...]) -> list[Solution]:
        typical = kernel.embed_all(data.take(slice(sizes[0])).sample(1024).x)
        waves = draw_waves(kernel, typical, self.n_features, data.generator())
        device = device_for(kernel)
        twin, features = sent((kernel, waves), device)
        count = self.n_features
        solutions = []
        for found in stream_ridge(lambda x: features(twin.embed_all(x)), count, data, alpha, sizes, device):
            expansion = FeatureExpansion(found.intercept, kernel, waves, found.coef)
            solutions.append(Solution(expansion, f"{count:,} features", found.residual, iterations=1))
        return solutions
