"""Tutorial: tell a kernel that learned from one that memorized.

Run it as `python examples/judging_kernels.py [FIGURE.png]`. The figure needs the `plot` extra.
"""

import sys
import warnings

import numpy as np
import pandas as pd
import torch
from sklearn.datasets import make_friedman1

import kernwright as kw
from kernwright.kernels import ARD, RBF, Kernel, Leaf


# A kernel of your own is one class. The length scale is left out below, so it is learned.
class Cauchy(Kernel, name="cauchy"):
    def __init__(self, length_scale=None):
        super().__init__()
        self.length_scale = length_scale

    def prepare(self, data):
        super().prepare(data)
        self.log_length_ = self.positive("length_scale", start=3.0)

    def forward(self, a, b):
        return 1 / (1 + (torch.cdist(a, b) / self.log_length_.exp()) ** 2)


def show(title, result):
    print(f"\n{title}\n{result.round(3) if hasattr(result, 'round') else result}")


# Five of the ten columns matter, and the noise has a variance of 4.
X, y = make_friedman1(1200, noise=2, random_state=0)
study = kw.selection.Study(X, y, max_support=300)
kernels = study.build_all([RBF(2), ARD(), Cauchy(), Leaf(150, learning_rate=0.1, min_rows=1)])

# The leaf kernel looks best on the rows that built it, but ARD earns more on the others.
ledger = study.ledger(kernels)
show("1. The ledger", ledger[["support", "query", "gap", "left_out", "error", "memorizing"]])

# For a kernel fixed in advance, SURE and leave-one-out pick nearly the ridge that the query rows pick.
path = study.alpha_path(kernels["rbf"])
show(
    "2. The RBF's best ridge",
    pd.Series({by: path.best(by) for by in ("residual", "sure", "left_out", "query")}),
)

# For a kernel built from the labels they are wrong, and the study warns. On the query rows they hold again.
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    paths = {on: study.alpha_path(kernels["leaf"], noise=4, on=on).table for on in ("support", "query")}
    fusions = {by: study.fuse(kernels, criterion=by) for by in ("sure", "query")}
lowest = {f"on {on} rows": table[["sure", "left_out"]].min() for on, table in paths.items()}
show("3. The leaf kernel's lowest estimates of its squared error", pd.DataFrame(lowest))
print(f"Warning: {caught[0].message}")

weights = {by: {**fusion.weights, "test RMSE": fusion.test_error} for by, fusion in fusions.items()}
show("4. Fusion weights, by each criterion", pd.DataFrame(weights))

# Deeper trees widen the gap, and more bandwidths do not.
depth = study.capacity_map("depth", [1, 2, 4, 6])
show("5. The capacity map", pd.concat({"depth": depth, "banks": study.capacity_map("banks", [4, 16])}))

# The default brings in the spectral kernel for a season or a time column. Here it is asked for by name.
weeks = pd.DataFrame({"date": pd.date_range("2019-01-07", periods=312, freq="7D")})
truth = np.arange(312) / 50 + np.sin(2 * np.pi * np.arange(312) / 13)
sales = truth + np.random.default_rng(0).normal(0, 0.3, 312)
model = kw.KernelRegressor(kernel="spectral", time="date", cv=2).fit(weeks[:260], sales[:260])
miss = np.sqrt(np.mean((model.predict(weeks[260:]) - truth[260:]) ** 2))
show("6. A season", f"{model.ledger_.at['spectral', 'note']}; next year's signal is missed by {miss:.2f}")

if len(sys.argv) > 1:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 8), layout="constrained")
    axes = figure.subplots(2, 2).ravel()
    kw.selection.LedgerDisplay(ledger).plot(axes[0])
    kw.selection.AlphaPathDisplay(path).plot(axes[1])
    kw.selection.FusionDisplay(fusions).plot(axes[2])
    kw.selection.CapacityDisplay(depth).plot(axes[3])
    figure.savefig(sys.argv[1])
