"""What it costs to serve a model of 4,000 rows: from Python, as ONNX, as compressed ONNX, and CatBoost's.

    python benchmarks/serving.py --data FOLDER [--tables NAME]

Each runs on one thread, in a fresh process. The table must hold only numbers; by default it is california.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

import numpy as np
import pandas as pd
import peers
import protocol
from packaging.requirements import Requirement

_ONNX = """
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(FILE, options)
predict = lambda x: session.run(None, dict(zip(NAMES, x.T.copy())))
"""
_CATBOOST = """
import catboost
model = catboost.CatBoost().load_model(FILE)
predict = lambda x: model.predict(x, thread_count=1)
"""
#: For each way: the package that it needs, its file, and the code that defines `predict`.
WAYS = {
    "kernwright": ("kernwright", "m.kw", "import kernwright\npredict = kernwright.load(FILE).predict"),
    "ONNX": ("onnxruntime", "m.onnx", _ONNX),
    "ONNX, compressed": ("onnxruntime", "small.onnx", _ONNX),
    "ONNX, compressed, predictions only": ("onnxruntime", "bare.onnx", _ONNX),
    "CatBoost": ("catboost", "m.cbm", _CATBOOST),
}
_TIMING = """
import json, time, timeit, numpy, psutil
x = numpy.load("rows.npy")
predict(x[:1])
ready, memory = time.time(), psutil.Process().memory_info().rss
one = min(timeit.repeat(lambda: predict(x[:1]), number=1, repeat=50))
many = min(timeit.repeat(lambda: predict(x), number=1, repeat=2))
print(json.dumps([ready, memory / 1e6, one * 1e3, len(x) / many]))
"""


def installed(name: str, seen: set[str]) -> int:
    """The bytes of a package and of all that it requires."""
    try:
        package = distribution(name)
    except PackageNotFoundError:
        return 0
    if package.name in seen:
        return 0
    seen.add(package.name)
    needs = (
        it
        for it in map(Requirement, package.requires or ())
        if not it.marker or it.marker.evaluate({"extra": ""})
    )
    return sum(file.size or 0 for file in package.files or ()) + sum(installed(it.name, seen) for it in needs)


def main() -> None:
    given, lines = protocol.parser(__doc__).parse_args(), {}
    table = protocol.split(given.data, (given.tables or ["california"])[0])
    with tempfile.TemporaryDirectory() as name:
        folder, model = Path(name), protocol.fitted(table)
        model.save(folder / "m.kw")
        model.export_onnx(folder / "m.onnx", rows=True)
        (small := model.compress()).export_onnx(folder / "small.onnx")
        small.export_onnx(folder / "bare.onnx", coverage=None, rate=None)
        peers.fit_catboost(table.task, table.X, table.y, 1).save_model(folder / "m.cbm")
        np.save(folder / "rows.npy", table.X_test.to_numpy(float))
        for way, (package, file, code) in WAYS.items():
            script, start = f"FILE, NAMES = {file!r}, {[*table.X]}\n{code}{_TIMING}", time.time()
            printed = subprocess.check_output(
                [sys.executable, "-c", script], cwd=folder, env=os.environ | {"OMP_NUM_THREADS": "1"}
            )
            ready, *rest = json.loads(printed)
            lines[way] = [
                installed(package, set()) / 1e6,
                (folder / file).stat().st_size / 1e6,
                ready - start,
                *rest,
            ]
    columns = ["install MB", "file MB", "cold start s", "memory MB", "one row ms", "rows a second"]
    print(pd.DataFrame(lines, columns).T.to_string(float_format="{:,.2f}".format))


if __name__ == "__main__":
    main()
