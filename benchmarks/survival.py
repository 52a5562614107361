"""Concordance on five survival tables, against scikit-survival's Cox model and its forest.

    python benchmarks/survival.py --data FOLDER

The rows are split as in accuracy.py. scikit-survival scores all three models.
"""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import protocol
from sksurv.ensemble import RandomSurvivalForest
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.metrics import concordance_index_censored
from sksurv.util import Surv

import kernwright as kw

MODELS = {
    "kernwright": kw.KernelSurvival,
    "Cox": partial(CoxPHSurvivalAnalysis, alpha=1e-2, ties="efron"),
    "forest": partial(RandomSurvivalForest, 200, min_samples_leaf=15, low_memory=True, random_state=0),
}


def concordance(folder: Path, name: str, who: str) -> dict[str, float]:
    frame, entry = protocol.load(folder, name)
    time, event = entry["target"]["time"], entry["target"]["event"]
    X, y = frame.drop(columns=[time, event]), Surv.from_arrays(frame[event] > 0, frame[time])
    train, test = protocol.positions(len(frame))
    if who != "kernwright":
        X = pd.get_dummies(X, drop_first=True).astype(float)
        X = ((X - X.iloc[train].mean()) / X.iloc[train].std()).fillna(0)
    with protocol.measured() as cost:
        risk = MODELS[who]().fit(X.iloc[train], y[train]).predict(X.iloc[test])
    return {"concordance": concordance_index_censored(y["event"][test], y["time"][test], risk)[0], **cost}


def main() -> None:
    given = protocol.parser(__doc__).parse_args()
    names = given.tables or [n for n, e in protocol.manifest(given.data).items() if e["task"] == "survival"]
    lines = pd.DataFrame(np.nan, names, list(MODELS))
    for name in names:
        for who in MODELS:
            work = partial(concordance, given.data, name, who)
            lines.loc[name, who] = protocol.once("survival", f"{name}, {who}", work)["concordance"]
    lines.loc["mean"] = lines.mean()
    print(lines.to_string(float_format="{:.4f}".format))


if __name__ == "__main__":
    main()
