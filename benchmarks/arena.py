"""The default model on 12 of TabArena's tables, against the figures that were published for them.

    python benchmarks/arena.py --data FOLDER

Every row is used, in three folds. The error is RMSE, 1 - AUC for two classes, or log loss for more.
"""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import protocol
from protocol import Split
from sklearn.metrics import roc_auc_score

DROPPED = {"bank_marketing": ["day", "month"]}  # As in TabArena.


def ours(table: Split) -> dict[str, float]:
    """One fold's error, and its cost."""
    with protocol.measured() as cost:
        predicted = table.predict(table.estimator().fit(table.X, table.y))
    two = table.task == "binary"
    return {
        "error": 1 - roc_auc_score(table.y_test, predicted[:, 1]) if two else table.error(predicted),
        **cost,
    }


def compare(folder: Path, name: str, published: dict[str, Any]) -> dict[str, float]:
    """One table's errors, each over bagged CatBoost's."""
    tables = enumerate(protocol.folds(folder, name, DROPPED.get(name, ())))
    errors = [protocol.once("arena", f"{name} {k}", partial(ours, table))["error"] for k, table in tables]
    return {"kernwright": np.mean(errors) / published["catboost"]} | published["ratios"]


def main() -> None:
    given = protocol.parser(__doc__).parse_args()
    published = json.loads((given.data / "arena.json").read_text())
    names = given.tables or published
    lines = pd.DataFrame({name: compare(given.data, name, published[name]) for name in names}).T
    lines.loc["geometric mean"] = protocol.geometric_mean(lines)
    print("Error ÷ bagged default CatBoost's")
    print(lines.to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
