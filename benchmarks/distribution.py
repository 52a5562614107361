"""Predictive distributions, by CRPS and coverage, on the regressions of the suite and of FOLDER/more.

    python benchmarks/distribution.py --data FOLDER small         # 20, 50 and 150 rows, beside BoTorch
    python benchmarks/distribution.py --data FOLDER simulators    # no noise, beside BoTorch and scikit-learn
    python benchmarks/distribution.py --data FOLDER large         # 4,000 rows, beside NGBoost and CatBoost

It needs botorch, ngboost and catboost. CRPS is twice the mean pinball loss at 20 even levels.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import gaussian_processes as gps
import numpy as np
import pandas as pd
import protocol
from protocol import Split
from scipy.stats import norm
from simulators import SIMULATORS, simulated

import kernwright as kw

LEVELS = np.r_[np.arange(0.025, 1, 0.05), 0.25, 0.75, 0.05, 0.95, 0.005, 0.995]
DRAWS = {20: 4, 50: 3, 150: 2}  # Separate training sets of each size.
SMALL_TEST, WIDEST = 500, 150  # A Gaussian process takes minutes on more indicators and numbers.
PRICES = ["airfares", "ames", "california", "diamonds", "insurance", "king_county", "west_roxbury"]


def ours(table: Split) -> np.ndarray:
    model = (
        protocol.fitted(table) if len(table.X) > max(DRAWS) else kw.KernelRegressor().fit(table.X, table.y)
    )
    return model.predict_quantiles(table.X_test, LEVELS)


def normal(peer: Callable[..., tuple[np.ndarray, np.ndarray]], table: Split) -> np.ndarray:
    mean, std = peer(gps.standardized(pd.concat([table.X, table.X_test])), table.y)
    return mean[:, None] + std[:, None] * norm.ppf(LEVELS)


def _ngboost(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from ngboost import NGBRegressor

    found = NGBRegressor(verbose=False, random_state=0).fit(x[: len(y)], y).pred_dist(x[len(y) :]).params
    return found["loc"], found["scale"]


def catboost(table: Split) -> np.ndarray:
    """Its default settings with the MultiQuantile loss, sorted. The coverages' levels are interpolated."""
    from catboost import CatBoostRegressor

    x, levels = gps.standardized(pd.concat([table.X, table.X_test])), LEVELS[:20]
    loss = "MultiQuantile:alpha=" + ",".join(f"{level:.3f}" for level in levels)
    model = CatBoostRegressor(loss_function=loss, verbose=False, allow_writing_files=False, thread_count=1)
    found = np.sort(model.fit(x[: len(table.y)], table.y).predict(x[len(table.y) :]))
    return np.array([np.interp(LEVELS, levels, row) for row in found])


METHODS = {
    "ours": ours,
    "botorch": partial(normal, gps.botorch_normal),
    "sklearn": partial(normal, gps.sklearn_normal),
    "ngboost": partial(normal, _ngboost),
    "catboost": catboost,
}


def judged(method: str, table: Split) -> dict[str, float]:
    found, y = METHODS[method](table), table.y_test[:, None]
    miss, inside = y - found[:, :20], (found[:, 20::2] <= y) & (y <= found[:, 21::2])
    by_price = inside[found[:, 9:11].mean(1).argsort(), 1]
    figures = dict(zip(("50%", "90%", "99%"), inside.mean(0).tolist(), strict=True))
    figures |= {"cheapest": by_price[: len(y) // 10].mean(), "dearest": by_price[-len(y) // 10 :].mean()}
    return figures | {"crps": 2 * np.maximum(LEVELS[:20] * miss, (LEVELS[:20] - 1) * miss).mean()}


def line(table: Split, size: int, draw: int, peers: list[str]) -> dict[str, object]:
    """Our figures on one training set, and our CRPS over the better peer's."""
    found = {
        method: protocol.once(
            f"distribution-{method}", f"{table.name} {size} {draw}", partial(judged, method, table)
        )
        for method in ("ours", *peers)
    }
    ratio = {"ratio": found["ours"]["crps"] / min(found[peer]["crps"] for peer in peers)} if peers else {}
    theirs = {"peer's 90%": found[peers[0]]["90%"]} if peers else {}
    return {"table": table.name, "rows": size, **found["ours"], **ratio, **theirs}


def small_lines(table: Split, peers: list[str]) -> list[dict[str, object]]:
    table = replace(table, X_test=table.X_test[:SMALL_TEST], y_test=table.y_test[:SMALL_TEST])
    peers = peers if gps.standardized(table.X[:800]).shape[1] <= WIDEST else []
    return [
        line(replace(table, X=table.X.iloc[rows], y=table.y[rows]), size, draw, peers)
        for size, draws in DRAWS.items()
        for draw, rows in enumerate(np.arange(size * draws).reshape(draws, size))
    ]


def main() -> None:
    parser = protocol.parser(__doc__)
    parser.add_argument("part", choices=["small", "simulators", "large"])
    given = parser.parse_args()
    every = (protocol.split(folder, name) for name, folder in protocol.every_table(given.data).items())
    tables = [it for it in every if it.task == "regression" and it.name in (given.tables or [it.name])]
    if given.part == "small":
        lines = [each for table in tables for each in small_lines(table, ["botorch"])]
    elif given.part == "simulators":
        tables = [*map(simulated, SIMULATORS), *(it for it in tables if it.name == "naval")]
        lines = [each for table in tables for each in small_lines(table, ["botorch", "sklearn"])]
    else:
        peers = {it.name: ["ngboost", "catboost"] * (len(it.X) == protocol.TRAIN_CAP) for it in tables}
        lines = [line(it, protocol.TRAIN_CAP, 0, peers[it.name]) for it in tables]
    found = pd.DataFrame(lines).drop(columns="crps").assign(under=lambda it: it["90%"] < 0.7)
    by_table = found.groupby(["rows", "table"]).mean()
    by_table["ratio"] = found.groupby(["rows", "table"])["ratio"].agg(protocol.geometric_mean)
    print(by_table.to_string(float_format="{:.3f}".format))
    print(
        "Means over tables; `under` is the share of fits that cover under 0.7:",
        by_table.groupby("rows").mean().to_string(),
        sep="\n",
    )
    print(
        "CRPS ÷ the peer's:",
        by_table["ratio"].groupby("rows").agg(["count", "median", "max", lambda it: (it < 1).sum()]),
        sep="\n",
    )
    print(
        "Price tables:",
        by_table.query("table in @PRICES")[["cheapest", "dearest"]].groupby("rows").mean(),
        sep="\n",
    )


if __name__ == "__main__":
    main()
