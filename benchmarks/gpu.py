"""Covertype on a CUDA GPU, beside GPyTorch. The target is 98.2% accuracy in under 10 s on an H100.

    python benchmarks/gpu.py --data FOLDER [--device cuda:N] [--epochs N]

The split is that of scale.py. Each time covers fitting and predicting the 50,000 test rows, from a frame
on the host, after a small fit has loaded CUDA's libraries.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import protocol
import torch
from protocol import Split
from scale import covertype

import kernwright as kw
from kernwright.runtime.device import resolve

ACCURACY, SECONDS = 0.982, 10.0
INDUCING, BATCH, RATE = 2048, 4096, 0.01
WARMING_ROWS = 13_000  # Enough for the automatic solver to be the one of the whole table.


def ours(table: Split, device: torch.device, **settings: Any) -> np.ndarray:
    return table.estimator(device=str(device), **settings).fit(table.X, table.y).predict(table.X_test)


def variational_gp(table: Split, device: torch.device, epochs: int) -> np.ndarray:
    """GPyTorch's stochastic variational classifier, with a Matérn kernel and a length scale per column."""
    import gpytorch
    from gpytorch import kernels, variational

    class Process(gpytorch.models.ApproximateGP):
        def __init__(self, inducing: torch.Tensor) -> None:
            posterior = variational.CholeskyVariationalDistribution(len(inducing))
            super().__init__(variational.VariationalStrategy(self, inducing, posterior))
            self.level = gpytorch.means.ConstantMean()
            self.kernel = kernels.ScaleKernel(kernels.MaternKernel(1.5, ard_num_dims=inducing.shape[1]))
            self.kernel.base_kernel.lengthscale = inducing.shape[1] ** 0.5 / 2

        def forward(self, x: torch.Tensor) -> Any:
            return gpytorch.distributions.MultivariateNormal(self.level(x), self.kernel(x))

    torch.manual_seed(0)
    arrays = (np.array(part, dtype=np.float32) for part in (table.X, table.X_test, table.y))
    x, x_test, y = (torch.from_numpy(part).to(device) for part in arrays)
    mean, spread = x.mean(0), torch.where(x.std(0) > 0, x.std(0), 1.0)
    x, x_test = (x - mean) / spread, (x_test - mean) / spread
    process = Process(x[torch.randperm(len(x))[:INDUCING]]).to(device)
    likelihood = gpytorch.likelihoods.BernoulliLikelihood().to(device)
    bound = gpytorch.mlls.VariationalELBO(likelihood, process, len(x))
    optimizer = torch.optim.Adam(process.parameters(), lr=RATE)
    for _ in range(epochs):
        for rows in torch.randperm(len(x), device=device).split(BATCH):
            optimizer.zero_grad()
            (-bound(process(x[rows]), y[rows])).backward()
            optimizer.step()
    process.eval()
    with torch.no_grad():
        return torch.cat([process(part).mean > 0 for part in x_test.split(BATCH)]).cpu().numpy()


def timed(work: Callable[..., np.ndarray], table: Split, device: torch.device) -> tuple[float, float, float]:
    """The accuracy on the test rows, the seconds, and the most gigabytes allocated on the GPU."""
    work(replace(table, X=table.X.iloc[:WARMING_ROWS], y=table.y[:WARMING_ROWS]), device)
    torch.cuda.reset_peak_memory_stats(device)
    start = time.perf_counter()
    predicted = work(table, device)  # Answers on the host mean that the GPU has finished.
    seconds = time.perf_counter() - start
    return float(np.mean(predicted == table.y_test)), seconds, torch.cuda.max_memory_allocated(device) / 1e9


def main() -> None:
    parser = protocol.parser(__doc__)
    parser.add_argument("--device", default="cuda", help="cuda or cuda:N")
    parser.add_argument("--epochs", type=int, default=20, help="of GPyTorch")
    given = parser.parse_args()
    if not given.device.startswith("cuda") or not torch.cuda.is_available():
        parser.error("This benchmark needs a CUDA GPU. scale.py measures the CPU.")
    try:
        device = resolve(given.device)
    except kw.InputError as fault:
        parser.error(str(fault))
    table = covertype(given.data)
    print(f"{torch.cuda.get_device_name(device)}, {torch.get_num_threads()} threads, {len(table.y):,} rows")
    runs = {
        "metric and cells": partial(ours, kernel="metric", solver="cells"),
        "default": ours,
        f"GPyTorch, {given.epochs} epochs": partial(variational_gp, epochs=given.epochs),
    }
    for name, work in runs.items():
        accuracy, seconds, peak = timed(work, table, device)
        verdict = "meets" if accuracy >= ACCURACY and seconds < SECONDS else "misses"
        print(f"{name}: {accuracy:.2%} in {seconds:.1f} s, {peak:.1f} GB; {verdict} the target", flush=True)


if __name__ == "__main__":
    main()
