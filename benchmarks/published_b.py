"""The figures of Bouhsine's "One Kernel Family, Fitted Two Ways", beside ours by the same protocols.

Fashion-MNIST is read from Debian's package dataset-fashion-mnist, or from the folder in --images.
"""

import gzip
import itertools
import time
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import protocol
import torch
from scipy.spatial.distance import pdist
from sklearn.model_selection import train_test_split
from torch import nn

import kernwright as kw
from kernwright.data.columns.kinds import Feature
from kernwright.data.rows.data import Task
from kernwright.kernels import Data, Yat
from kernwright.solvers import Centers, Cholesky, RandomFeatures
from kernwright.solvers.kmeans import kmeans

IMAGES = Path("/usr/share/datasets/fashion-mnist")
RIDGES = (1e-3, 1e-2, 1e-1, 1.0)

Rows = tuple[np.ndarray, np.ndarray]
Figures = Iterator[tuple[str, str, str]]
once = partial(protocol.once, "published_b")


def as_data(X: np.ndarray, y: np.ndarray) -> Data:
    """Rows for a solver, taken as they are. Whole numbers in `y` are classes."""
    features = tuple(Feature(f"x{j}", f"x{j}") for j in range(X.shape[1]))
    x, target = torch.tensor(X, dtype=torch.float64), torch.tensor(y)
    if target.is_floating_point():
        return Data(x, target[:, None], features, task=Task(scale=False))
    return Data(x, nn.functional.one_hot(target).double(), features, target, task=Task(scale=False))


def solved(train: Rows, eps: float, alpha: float) -> Any:
    """The article's solve, with b = 0, as a function of new rows."""
    kernel, data = Yat(eps=eps, bias=0), as_data(*train)
    kernel.prepare(data)
    expansion = Cholesky().solve(kernel, data, alpha).expansion
    return lambda X: expansion(torch.tensor(X, dtype=torch.float64)).numpy()


def bandwidths(X: np.ndarray) -> tuple[float, ...]:
    """The article's candidates for ε."""
    median = float(np.median(pdist(X[:1000], "sqeuclidean")))
    return 0.01, 1.0, median / 4, median


def rmse(predicted: np.ndarray, y: np.ndarray) -> float:
    return float(np.sqrt(np.mean((predicted.ravel() - y) ** 2)))


def accuracy(scores: np.ndarray, y: np.ndarray) -> float:
    return float(np.mean(scores.argmax(1) == y))


def standardized(train: np.ndarray, *others: np.ndarray) -> list[np.ndarray]:
    return [(part - train.mean(0)) / train.std(0) for part in (train, *others)]


def california(folder: Path) -> Figures:
    frame, entry = protocol.load(folder, "california")
    X, y = frame.drop(columns=entry["target"]).to_numpy(float), frame[entry["target"]].to_numpy(float)
    train, rest = train_test_split(np.arange(len(X)), train_size=4000, random_state=0)
    valid, test = train_test_split(rest, train_size=1000, random_state=0)
    parts = (train, valid, test[:4000])
    train, valid, test = zip(*(standardized(*(v[rows] for rows in parts)) for v in (X, y)), strict=True)

    def choose() -> dict[str, float]:
        grid = itertools.product(bandwidths(train[0]), RIDGES)
        eps, alpha = min(grid, key=lambda pair: rmse(solved(train, *pair)(valid[0]), valid[1]))
        return {"eps": eps, "alpha": alpha}

    chosen = once("california grid", choose)
    exact = solved(train, **chosen)(test[0]).ravel()
    setting = f"ε = {chosen['eps']:.2f}, λ = {chosen['alpha']:g}"
    yield "California, solve: RMSE", "0.491 (ε = 10.22, λ = 1)", f"{rmse(exact, test[1]):.3f} ({setting})"

    def fit(kernel: Any, solver: Any, seed: int) -> dict[str, float]:
        model = kw.KernelRegressor(kernel=kernel, solver=solver, scale=False, random_state=seed)
        predicted = model.fit(*train).predict(test[0])
        return {"rmse": rmse(predicted, test[1]), "r": float(np.corrcoef(predicted, exact)[0, 1])}

    yat = Yat(eps=chosen["eps"])  # The article's trained layer learns its bias.

    def runs(solver: Any, seeds: int, figure: str = "rmse", kernel: Any = yat) -> np.ndarray:
        works = {f"california {kernel} {solver} {k}": partial(fit, kernel, solver, k) for k in range(seeds)}
        return np.array([once(*work)[figure] for work in works.items()])

    for name, kernel, solver, published in (
        ("64 centers", yat, Centers(64), "0.512 ± 0.002"),
        ("16 centers", yat, Centers(16), "0.516"),
        ("320 random features of Yat", yat, RandomFeatures(320), "0.506 (kernel not stated)"),
        ("320 random features of RBF", "rbf", RandomFeatures(320), "0.506 (kernel not stated)"),
    ):
        errors = runs(solver, 3, kernel=kernel)
        yield f"California, {name}: RMSE", published, f"{errors.mean():.3f} ± {errors.std():.3f}"
    yield "California, 64 centers: r with the solve", "0.95", f"{runs(Centers(64), 3, 'r').mean():.3f}"
    for count, worst in ((8, 0.78), (32, 0.75)):
        errors = runs(Centers(count), 10)
        yield f"California, {count} centers: worst seed", f"{worst} (of 3)", f"{errors.max():.3f} (of 10)"


@cache
def covertype_rows(folder: Path) -> list[Rows]:
    """Training, validation and test rows, standardized, for class 2 against the rest."""
    frame, entry = protocol.load(folder, "covertype")
    X = frame.drop(columns=entry["target"]).to_numpy(float)
    y = (frame[entry["target"]].astype(int) == 2).to_numpy(np.int64)
    rest, test = train_test_split(np.arange(len(X)), test_size=50_000, random_state=0)
    train, valid = train_test_split(rest, test_size=20_000, random_state=0)
    return list(zip(standardized(X[train], X[valid], X[test]), (y[train], y[valid], y[test]), strict=True))


def covertype(folder: Path) -> Figures:
    def first(n: int | None) -> Rows:
        X, y = covertype_rows(folder)[0]
        return X[:n], y[:n]

    def solve(n: int) -> dict[str, float]:
        _, valid, test = covertype_rows(folder)
        ridges = {alpha: solved(first(2000), 1.0, alpha) for alpha in RIDGES}
        alpha = max(ridges, key=lambda alpha: accuracy(ridges[alpha](valid[0]), valid[1]))
        start = time.perf_counter()
        predict = solved(first(n), 1.0, alpha)
        return {"seconds": time.perf_counter() - start, "accuracy": accuracy(predict(test[0]), test[1])}

    def descend(kernel: Any, count: int, n: int | None) -> dict[str, float]:
        epochs = None if n else 8 if kernel == "metric" else 20
        solver = Centers(count, max_epochs=epochs, batch_size=512)
        with protocol.measured() as cost:
            model = kw.KernelClassifier(kernel=kernel, solver=solver, scale=False).fit(*first(n))
        return {"accuracy": model.score(*covertype_rows(folder)[2]), **cost}

    for n, published, wall in ((2000, "76.0%", "0.16 s"), (8000, "82.4%", ""), (16_000, "85.5%", "19.6 s")):
        found = once(f"covertype solve {n}", partial(solve, n))
        yield f"Covertype, solve on {n:,} rows", published, f"{found['accuracy']:.1%}"
        if wall:
            yield "Covertype, that solve's time (not the same machine)", wall, f"{found['seconds']:.2f} s"
    for kernel, count, n, published in (
        (Yat(eps=1.0), 64, 16_000, "79.5%"),
        (Yat(eps=1.0), 64, None, "81.7%"),
        (Yat(eps=1.0), 256, None, "83.0%"),
        (Yat(eps=1.0), 1024, None, "85.9%"),
        ("metric", 1024, None, "not run"),
    ):
        found = once(f"covertype {kernel} {count} {n}", partial(descend, kernel, count, n))
        name = f"{count:,} centers" + (" in a learned metric" if kernel == "metric" else "")
        yield f"Covertype, {name}, {f'{n:,}' if n else 'all'} rows", published, f"{found['accuracy']:.1%}"


@cache
def fashion_rows(folder: Path) -> list[Rows]:
    """Training, validation and test images, with pixels from 0 to 1."""

    def read(name: str, skip: int) -> np.ndarray:
        return np.frombuffer(
            gzip.decompress((folder / f"{name}-ubyte.gz").read_bytes()), np.uint8, offset=skip
        )

    (X, y), test = (
        (
            read(f"{part}-images-idx3", 16).reshape(-1, 784) / np.float32(255),
            read(f"{part}-labels-idx1", 8).astype(np.int64),
        )
        for part in ("train", "t10k")
    )
    train, valid = train_test_split(np.arange(len(X)), test_size=5000, random_state=0)
    return [(X[train], y[train]), (X[valid], y[valid]), test]


def trunk() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Unflatten(1, (1, 28, 28)),
        nn.Conv2d(1, 16, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 7 * 7, 64),
    ).to(memory_format=torch.channels_last)


@torch.no_grad()
def outputs(net: nn.Module, X: np.ndarray) -> np.ndarray:
    return torch.cat([net(part) for part in torch.from_numpy(X).split(500)]).numpy()


def end_to_end(folder: Path, n: int, rates: tuple[float, ...], epochs: int = 12) -> dict[str, float]:
    """The trunk and a YatLayer, trained together. Validation images choose the rate and the epoch."""
    train, valid, test = fashion_rows(folder)
    X, y = (torch.from_numpy(part[:n]) for part in train)
    best = {"valid": 0.0}
    for rate in rates:
        net = nn.Sequential(trunk(), kw.nn.YatLayer(64, 64, 10, eps=0.01))
        start = torch.from_numpy(outputs(net[0], train[0][:4096]))
        net[1].centers.data = kmeans(start, 64, torch.Generator().manual_seed(0))
        optimizer = torch.optim.AdamW(net.parameters(), rate, weight_decay=1e-4)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=epochs * -(-n // 256))
        for _ in range(epochs):
            for rows in torch.randperm(n).split(256):
                optimizer.zero_grad()
                nn.functional.cross_entropy(net(X[rows]), y[rows]).backward()
                optimizer.step()
                schedule.step()
            if (score := accuracy(outputs(net, valid[0]), valid[1])) > best["valid"]:
                best = {"valid": score, "rate": rate, "accuracy": accuracy(outputs(net, test[0]), test[1])}
    return best


def solve_images(folder: Path, *, frozen_trunk: bool) -> dict[str, float]:
    """The solve on 8,000 images. The validation images choose ε and λ for a solve on 2,000 of them."""
    (X, y), valid, test = fashion_rows(folder)
    features = partial(outputs, trunk()) if frozen_trunk else np.asarray
    X, probe = features(X[:8000]), features(valid[0])
    eps, alpha = max(
        itertools.product(bandwidths(X), RIDGES),
        key=lambda pair: accuracy(solved((X[:2000], y[:2000]), *pair)(probe), valid[1]),
    )
    return {"accuracy": accuracy(solved((X, y[:8000]), eps, alpha)(features(test[0])), test[1])}


def fashion(folder: Path) -> Figures:
    def on_every_image() -> dict[str, float]:
        return end_to_end(folder, 55_000, (once("fashion end to end, 8,000 rows", dict)["rate"],))

    for name, published, work in (
        ("solve on pixels, 8,000 rows", "86.4%", partial(solve_images, folder, frozen_trunk=False)),
        ("solve on a frozen trunk, 8,000 rows", "84.2%", partial(solve_images, folder, frozen_trunk=True)),
        ("end to end, 8,000 rows", "86.3%", partial(end_to_end, folder, 8000, (3e-3, 1e-2))),
        ("end to end, 55,000 rows", "90.1%", on_every_image),
    ):
        ours = f"{once(f'fashion {name}', work)['accuracy']:.1%}" if folder.is_dir() else f"needs {folder}"
        yield f"Fashion-MNIST, {name}", published, ours


def figures(data: Path, tables: list[str] | None = None, images: Path = IMAGES) -> Figures:
    """What was measured, the published figure, and ours. Every score is on the protocol's test rows."""
    parts = {"california": california(data), "covertype": covertype(data), "fashion": fashion(images)}
    for name in tables or parts:
        yield from parts[name]


def main() -> None:
    parser = protocol.parser(__doc__)
    parser.add_argument(
        "--images", type=Path, default=IMAGES, help="the folder of Fashion-MNIST's four files"
    )
    options = parser.parse_args()
    print(f"{'':58}{'published':27}ours")
    for what, published, ours in figures(options.data, options.tables, options.images):
        print(f"{what:58}{published:27}{ours}", flush=True)


if __name__ == "__main__":
    main()
