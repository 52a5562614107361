"""A server that loads a model and then forks, as `gunicorn --preload` and `multiprocessing` do."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SERVER = """
import multiprocessing, sys
import numpy as np, torch
import kernwright as kw

torch.set_num_threads(2)
model = kw.load(sys.argv[1])
X = kw.read_table(sys.argv[2], like=model)
X = X.iloc[np.arange(3_000) % len(X)]
expected = model.predict(X)
torch.ones(1 << 22).exp()  # The parent's own OpenMP threads are now running.


def answer(rows):
    return model.predict(X[:rows]), model.predict_interval(X[:rows])


with multiprocessing.get_context("fork").Pool(1) as pool:
    for found, _ in pool.map_async(answer, [1, 200, 3_000]).get(60):
        np.testing.assert_allclose(found, expected[: len(found)], rtol=1e-6)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks safely.")
def test_a_forked_child_predicts():
    fixtures, env = Path(__file__).parents[1] / "storage" / "fixtures", {**os.environ, "OMP_NUM_THREADS": "2"}
    subprocess.run(
        [sys.executable, "-c", SERVER, fixtures / "v2.kw", fixtures / "homes.csv"], check=True, env=env
    )
