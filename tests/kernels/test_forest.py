"""Trees read from LightGBM's text give LightGBM's own predictions."""

import subprocess
import sys

import numpy as np

from kernwright.trees.forest import Bins, parse
from kernwright.trees.worker import MISSING_BIN

# In a process of its own, because LightGBM and PyTorch can crash together.
GROW = """
import lightgbm, numpy as np
x, y = np.load("x.npy"), np.load("y.npy")
shared = {"num_leaves": 12, "min_data_in_leaf": 3, "min_data_per_group": 3, "verbose": -1}
tasks = [({"objective": "multiclass", "num_class": 3}, y.argmax(1)), ({}, y[:, 0]), ({}, 0 * y[:, 0] + 2)]
models = [
    lightgbm.train(shared | own, lightgbm.Dataset(x, target, categorical_feature=[2, 3]), 6)
    for own, target in tasks
]
np.savez("grown", texts=[m.model_to_string() for m in models],
         raw=np.column_stack([m.predict(x, raw_score=True) for m in models]))
"""


def test_numbers_gaps_and_categories_reach_lightgbms_leaves(tmp_path):
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(size=(900, 2)), rng.integers(90, size=900), rng.integers(4, size=900)]
    y = x[:, :1] * x[:, 1:2] + rng.normal(size=(90, 3))[x[:, 2].astype(int)] + (x[:, 3:] == [0, 1, 2])
    x[y[:, 0] > 2, 0] = x[::9, 2] = np.nan
    bins = Bins.fit(x, [False, False, True, True])
    np.save(tmp_path / "x", np.where(bins(x) == MISSING_BIN, np.nan, bins(x)))
    np.save(tmp_path / "y", y)
    subprocess.run([sys.executable, "-c", GROW], cwd=tmp_path, check=True)
    grown = np.load(tmp_path / "grown.npz")
    texts, raw = grown["texts"].tolist(), grown["raw"]

    for models, expected in [(texts[:1], raw[:, :3]), (texts[1:], raw[:, 3:])]:
        forest = parse(models, bins, 12)
        values = forest.value[np.arange(len(forest)), forest.leaves(x)]
        np.testing.assert_allclose(values @ np.eye(expected.shape[1])[forest.output], expected, atol=1e-12)
    assert forest.output.tolist() == [0, 1, 0, 0, 0, 0, 0]  # By round. A constant target has one tree.
