"""The solvers against their peers and against each other.

exact      the exact solve on 16,000 rows of protein, against scikit-learn's KernelRidge
cg         conjugate gradients on 36,000 rows of protein, and against the exact solve on 16,000
step       one step of Centers, against plain autograd
frontier   error against time for every solver on protein, drawn into --plot
"""

import resource
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import protocol
import psutil
import torch
from matplotlib.figure import Figure
from peers import apart
from published_b import as_data, rmse, standardized
from sklearn.kernel_ridge import KernelRidge
from threadpoolctl import threadpool_limits

import kernwright as kw
from kernwright.kernels import RBF, Data, Laplace, Yat
from kernwright.runtime.threads import run_tasks
from kernwright.solvers import Cells, Centers, Cholesky, ConjugateGradient, Nystrom, RandomFeatures
from kernwright.solvers.base import Shape
from kernwright.solvers.centers import Descent, Network

once = partial(protocol.once, "solvers")
ALPHA = 0.1


def protein(folder: Path, n: int) -> list[np.ndarray]:
    """Standardized training rows and their target, then 5,000 test rows and theirs."""
    table = protocol.split(folder, "protein", train_cap=n, test_cap=5000)
    X, X_test = standardized(table.X.to_numpy(float), table.X_test.to_numpy(float))
    y, y_test = standardized(table.y, table.y_test)
    return [X, y, X_test, y_test]


def solve(folder: Path, n: int, kernel: Any, solver: Any) -> dict[str, Any]:
    """One solve, for a process of its own. Without a `solver`, KernelRidge does it.

    It gets one thread, and its time is that thread's: on two, SciPy's OpenBLAS can crash at 16,000 rows.
    """
    threadpool_limits(1)
    torch.set_num_threads(1)
    X, y, X_test, y_test = protein(folder, n)
    figures, before, start = {}, psutil.Process().memory_info().rss, time.process_time()
    if solver is None:
        predict = KernelRidge(alpha=ALPHA, kernel="rbf", gamma=0.5 / kernel.length_scale**2).fit(X, y).predict
    else:
        data = as_data(X, y)
        kernel.prepare(data)
        [solution] = run_tasks([partial(solver.solve, kernel, data, ALPHA)])
        figures = {"iterations": solution.iterations, "planned_gb": solver.memory(Shape(*X.shape, 1)) / 1e9}

        def predict(rows: np.ndarray) -> np.ndarray:
            return solution.expansion(torch.tensor(rows))[:, 0].numpy()

    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    predicted = predict(X_test)
    costs = {"seconds": seconds, "process_gb": peak / 1e9, "added_gb": (peak - before) / 1e9}
    return {**costs, **figures, "rmse": rmse(predicted, y_test), "predicted": predicted}


def pair(folder: Path, n: int, kernel: Any, solvers: dict[str, Any]) -> dict[str, Any]:
    """Two solves of one problem, and the largest difference of their predictions, in standard deviations."""
    found = {name: apart(solve, folder, n, kernel, solver) for name, solver in solvers.items()}
    first, second = (figures.pop("predicted") for figures in found.values())
    return {**found, "largest_difference": float(np.abs(first - second).max())}


def conjugate_gradients(folder: Path) -> dict[str, Any]:
    both = pair(folder, 16_000, Laplace(2.0), {"cg": ConjugateGradient(), "cholesky": Cholesky()})
    alone = apart(solve, folder, 36_000, Laplace(2.0), ConjugateGradient())
    del alone["predicted"]
    return {**both, "cg on 36,000 rows": alone}


def step() -> dict[str, float]:
    """Milliseconds for the forward pass, the backward pass and Adam: batch 512, 1,024 centers, 54 columns."""
    rng = np.random.default_rng(0)
    data: Data = as_data(rng.normal(size=(8192, 54)), rng.normal(size=8192))
    kernel = Yat(eps=1.0, bias=1.0)
    kernel.prepare(data)
    start, rows = Network.start(kernel, data, 1024), torch.arange(512)
    ours = Descent(start, data, 512).steps(start, rows, repeat(1e-4))
    x, y = data.x.float(), data.y.float()
    w, a = (part.detach().clone().requires_grad_() for part in (start.centers, start.coef))
    adam = torch.optim.Adam([w, a], 1e-4)

    def plain(distances: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]) -> None:
        batch = x[rows]
        products = batch @ w.T
        adam.zero_grad()
        ((products + 1).square() / (distances(batch, products) + 1) @ a - y[rows]).square().mean().backward()
        adam.step()

    steps = {
        "ours": partial(next, ours),
        "autograd_by_product": partial(
            plain, lambda x, xw: (x.square().sum(1, keepdim=True) + w.square().sum(1) - 2 * xw).clamp(min=0)
        ),
        "autograd_by_broadcast": partial(plain, lambda x, _: (x[:, None] - w).square().sum(2)),
    }
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(5):
        for name, work in steps.items():
            for _ in range(3 if "broadcast" in name else 40):
                began = time.perf_counter()
                work()
                times[name].append(1e3 * (time.perf_counter() - began))
    return {name: statistics.median(each) for name, each in times.items()}


def frontier(folder: Path) -> dict[str, Any]:
    table = protocol.split(folder, "protein", train_cap=10_000)
    solvers = [
        *(ConjugateGradient(tol=tol) for tol in (1e-1, 1e-5)),
        *(Cells(size) for size in (256, 1024, 2048)),
        *(kind(size) for kind in (Nystrom, RandomFeatures) for size in (256, 1024, 2048)),
        *(Centers(size) for size in (16, 64, 256)),
    ]
    found = kw.compare(table.X, table.y, solvers=solvers, max_support=None)
    return {"lines": found.reset_index().to_dict("records"), "notes": found.attrs["notes"]}


def draw(lines: list[dict[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(7.5, 4.4), layout="constrained")
    axes, families = figure.subplots(), dict[str, list[dict[str, Any]]]()
    for line in lines:
        families.setdefault(line["solver"].partition("(")[0].replace("cholesky", "Cholesky"), []).append(line)
    for (name, own), marker in zip(families.items(), "*Dos^v", strict=True):
        seconds, errors = ([line[key] for line in own] for key in ("seconds", "error"))
        axes.plot(seconds, errors, marker=marker, markersize=12 if marker == "*" else 6, label=name)
    axes.set(xscale="log", xlabel="seconds to solve", ylabel="RMSE on 2,000 query rows")
    axes.set_title("One learned metric on 8,000 rows of protein, fitted by each solver")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = protocol.parser(__doc__)
    parser.add_argument("--work", nargs="+", choices=["exact", "cg", "step", "frontier"], help="only these")
    parser.add_argument("--plot", type=Path, default=protocol.RESULTS / "solvers.png")
    options = parser.parse_args()
    folder = options.data
    works = {
        "exact": partial(pair, folder, 16_000, RBF(1.0), {"cholesky": Cholesky(), "KernelRidge": None}),
        "cg": partial(conjugate_gradients, folder),
        "step": step,
        "frontier": partial(frontier, folder),
    }
    for name in options.work or works:
        found = once(name, works[name])
        print(name)
        if name == "frontier":
            draw(found["lines"], options.plot)
            found = {line.pop("solver"): line for line in found["lines"]}
        for key, figures in found.items():
            print(f"  {key}: {figures}", flush=True)


if __name__ == "__main__":
    main()
