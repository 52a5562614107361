"""keep_rows=False over the suite: its test error against CatBoost's, and a search of each file for rows."""

import statistics
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import protocol
from safetensors.numpy import load_file

from kernwright.data.columns.levels import COMMON


def rows_found(model: Any, table: protocol.Split, path: Path) -> int:
    """How many training rows stand in an array of the file, as encoded or as a kernel embeds them.

    A row that four or more share belongs to nobody, and is not counted.
    """
    x = model.model_.encode(table.X)
    kernels = (getattr(machine.solution.expansion, "kernel", None) for machine in model.model_.machines)
    forms = [x.numpy(), *(kernel.embed_all(x).numpy() for kernel in kernels if kernel is not None)]
    arrays = [array for array in load_file(path).values() if array.ndim == 2 and array.dtype.kind == "f"]
    found = np.zeros(len(x), bool)
    for form in forms:
        keys = _keys(form)
        copies = Counter(keys)
        stored = {
            key
            for array in arrays
            for side in (array, array.T)
            if side.shape[1] == form.shape[1]
            for key in _keys(side)
        }
        found |= [key in stored and copies[key] < COMMON for key in keys]
    return int(found.sum())


def _keys(rows: np.ndarray) -> list[bytes]:
    return [row.tobytes() for row in rows.astype(np.float32) + 0.0]


def measure(folder: Path, name: str) -> dict[str, Any]:
    table = protocol.split(folder, name)
    model = table.estimator(keep_rows=False).fit(table.X, table.y)
    with tempfile.TemporaryDirectory() as scratch:
        model.save(path := Path(scratch) / "model.kw")
        figures = {"rows_found": rows_found(model, table, path), "megabytes": path.stat().st_size / 1e6}
    return {"error": table.error(table.predict(model)), "ledger": model.ledger_.error["fused"], **figures}


def main() -> None:
    options = protocol.parser(__doc__).parse_args()
    peers, ratios, found = protocol.baselines(options.data), [], 0
    print(f"{'table':16}{'test error':>12}{'ledger error':>14}{'÷ CatBoost':>12}{'MB':>7}{'rows found':>12}")
    for name in options.tables or peers:
        line = protocol.once("keep_rows", name, partial(measure, options.data, name))
        ratios.append(line["error"] / peers[name]["catboost"])
        found += line["rows_found"]
        print(
            f"{name:16}{line['error']:12.4g}{line['ledger']:14.4g}{ratios[-1]:12.3f}"
            f"{line['megabytes']:7.1f}{line['rows_found']:12}",
            flush=True,
        )
    wins = sum(ratio < 1 for ratio in ratios)
    print(f"Median ratio {statistics.median(ratios):.3f}; {wins} wins of {len(ratios)}; {found} rows found.")


if __name__ == "__main__":
    main()
