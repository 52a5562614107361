"""The figures of Sudjianto's "What Makes a Kernel Learnable", beside ours by the same protocols."""

import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import protocol
import torch
from scipy.spatial.distance import cdist
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.model_selection import train_test_split

from kernwright.kernels import ARD, RBF, Bank, Data, Kernel, Leaf
from kernwright.selection import LeakWarning, Study

ALPHA = 0.01
DEPTHS, BANKS = (2, 3, 4, 6, 8, 10), (2, 4, 8, 16, 32)
once = partial(protocol.once, "published_a")


class ArticleLeaf(Kernel):
    """The article's leaf kernel, on scikit-learn's booster."""

    spatial = False

    def __init__(self, n_trees: int = 200, max_depth: int = 5) -> None:
        super().__init__()
        self.n_trees, self.max_depth = n_trees, max_depth

    def prepare(self, data: Data) -> None:
        booster = GradientBoostingRegressor(
            n_estimators=self.n_trees, max_depth=self.max_depth, random_state=0
        )
        self.booster_ = booster.fit(data.x.numpy(), data.y[:, 0].numpy())

    def embed(self, x: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(self.booster_.apply(x.numpy()))

    def forward(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(1 - cdist(a.numpy(), b.numpy(), "hamming"))


def study_of(folder: Path, name: str, *, score_on_test: bool = False) -> Study:
    """The article's rows: 800 support and 800 query rows of the training part, and the whole test part."""
    frame, entry = protocol.load(folder, name)
    X, y = frame.drop(columns=entry["target"]).to_numpy(float), frame[entry["target"]].to_numpy(float)
    train, test = train_test_split(np.arange(len(X)), test_size=0.2, random_state=0)
    drawn = train[np.random.RandomState(0).choice(len(train), 1600, replace=False)]
    rows = {"query": test} if score_on_test else {"query": drawn[800:], "test": test}
    X = (X - X[train].mean(0)) / X[train].std(0)
    return Study(X, y, support=drawn[:800], **rows, task="regression", scale=False)


def california(folder: Path) -> dict[str, Any]:
    study = study_of(folder, "california")
    built = study.build_all({"RBF": RBF(2), "ARD": ARD(), "leaf": ArticleLeaf()}, alpha=ALPHA)
    fusions = {by: study.fuse(built, criterion=by) for by in ("sure", "query")}
    own = Leaf(200, max_depth=5, learning_rate=0.1, min_rows=1)
    return {
        "ledger": study.ledger({**built, "own": own}, alpha=ALPHA).to_dict("index"),
        **{
            by: {"weights": f.weights.to_dict(), "alpha": f.alpha, "noise": f.noise, "test": f.test_error}
            for by, f in fusions.items()
        },
    }


def taiwan(folder: Path) -> dict[str, Any]:
    return (
        study_of(folder, "taiwan_credit")
        .ledger({"leaf": ArticleLeaf()}, alpha=ALPHA)
        .to_dict("index")["leaf"]
    )


def sure_against_risk() -> dict[str, Any]:
    rng = np.random.RandomState(0)
    X = rng.randn(600, 6)
    signal = np.sin(X[:, 0]) + X[:, 1] ** 2 / 2 - X[:, 2] * X[:, 3] + 0.3 * np.cos(2 * X[:, 4])
    y = signal + rng.randn(600)
    # The protocol has no query rows, but a study needs a few: copies, whose scores are never read.
    study = Study(np.r_[X, X[:3]], np.r_[y, y[:3]], support=slice(600), scale=False)
    kernel = study.build(RBF(1), alpha=1)
    sure = study.alpha_path(kernel, alphas=np.logspace(-3, 2, 60), noise=1).table["sure"]
    fits = (y.mean() + study.smoother(kernel, alpha=alpha) @ (y - y.mean()) for alpha in sure.index)
    risk = np.array([np.mean((fit - signal) ** 2) for fit in fits])
    return {
        "correlation": np.corrcoef(sure, risk)[0, 1],
        "chosen": risk[sure.argmin()],
        "oracle": risk.min(),
        "interpolation": risk[0],
    }


def capacity(folder: Path) -> dict[str, Any]:
    study = study_of(folder, "california", score_on_test=True)
    axes = {
        "depth": {depth: ArticleLeaf(150, depth) for depth in DEPTHS},
        "banks": {count: Bank(length_scales=np.logspace(-0.5, 1, count), weights=1) for count in BANKS},
    }
    return {axis: study.capacity_map(kernels, alpha=ALPHA).to_dict("list") for axis, kernels in axes.items()}


def figures(folder: Path) -> Iterator[tuple[str, str, str]]:
    """What was measured, the published figure, and ours."""
    warnings.simplefilter("ignore", LeakWarning)  # In-sample selection is one of the things measured.

    def scores(line: dict[str, Any], digits: int = 2) -> str:
        text = " / ".join(f"{line[name]:.{digits}f}" for name in ("support", "query", "gap"))
        return text + ", flagged as memorizing" * line["memorizing"]

    def weights(fusion: dict[str, Any]) -> str:
        return ", ".join(f"{name} {weight:.2f}" for name, weight in fusion["weights"].items() if weight)

    found = once("california", partial(california, folder))
    ledger, sure, query = found["ledger"], found["sure"], found["query"]
    yield "California, RBF: support / query / gap", "gap 0.16", scores(ledger["RBF"])
    yield "  ARD (theirs is fitted on the query rows)", "query 0.74, gap 0.12", scores(ledger["ARD"])
    yield "  leaf", "1.00 / 0.72 / 0.28", scores(ledger["leaf"])
    yield "  our own Leaf, with the same settings", "", scores(ledger["own"])
    yield "Weights by SURE", "leaf 1.00", weights(sure)
    yield "  alpha; noise variance", "near 0; 0.002", f"{sure['alpha']:.2g}; {sure['noise']:.2g}"
    yield "  test RMSE", "0.571", f"{sure['test']:.3f}"
    yield "Weights by query", "ARD 0.67, leaf 0.17", weights(query)
    yield "  test RMSE", "0.546", f"{query['test']:.3f}"
    yield "Taiwan credit, leaf", "0.999 / 0.013", scores(once("taiwan", partial(taiwan, folder)), 3)

    found = once("sure", sure_against_risk)
    yield "SURE against true risk: correlation", "0.99", f"{found['correlation']:.3f}"
    yield (
        "  risk at its choice; the oracle's",
        "0.350; 0.347",
        f"{found['chosen']:.3f}; {found['oracle']:.3f}",
    )
    yield "  interpolation / oracle", "3", f"{found['interpolation'] / found['oracle']:.2f}"

    found = once("capacity", partial(capacity, folder))
    leaves = found["depth"]["parameters"]
    gaps = {axis: " ".join(f"{gap:.2f}" for gap in line["gap"]) for axis, line in found.items()}
    yield "Capacity, depth 2 to 10: leaves", "589 to 33,763", f"{leaves[0]:,} to {leaves[-1]:,}"
    yield "  gap in RMSE", "0.30 to 0.58", gaps["depth"]
    yield "Capacity, 2 to 32 banks: gap in RMSE", "flat near 0.60", gaps["banks"]
