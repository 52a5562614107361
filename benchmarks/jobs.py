"""Three real jobs: claim counts, credit with monotone columns, and a forecast.

    python benchmarks/jobs.py --data FOLDER [claims] [credit] [bikes]

`keep_rows=False` has a benchmark of its own, keep_rows.py.
"""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import peers
import protocol
import torch
from protocol import Split
from scale import STOPPED_BOOSTERS
from sklearn.metrics import mean_poisson_deviance, root_mean_squared_error

import kernwright as kw

PROBES = 100_000
# Directions for the second class: "Good" in heloc, and default in Taiwan.
HELOC_RISING = """ExternalRiskEstimate MSinceOldestTradeOpen MSinceMostRecentTradeOpen AverageMInFile
NumSatisfactoryTrades PercentTradesNeverDelq MSinceMostRecentDelq MSinceMostRecentInqexcl7days"""
HELOC_FALLING = """NumTrades60Ever2DerogPubRec NumTrades90Ever2DerogPubRec NumTradesOpeninLast12M NumInqLast6M
NumInqLast6Mexcl7days NetFractionRevolvingBurden NetFractionInstallBurden
NumBank2NatlTradesWHighUtilization"""
MONOTONE = {
    "heloc": dict.fromkeys(HELOC_RISING.split(), 1) | dict.fromkeys(HELOC_FALLING.split(), -1),
    "taiwan_credit": {"LIMIT_BAL": -1}
    | {f"PAY_{k}": 1 for k in (0, 2, 3, 4, 5, 6)}
    | {f"PAY_AMT{k}": -1 for k in range(1, 7)},
}
CODES = {"heloc": [-7, -8, -9], "taiwan_credit": []}


def claims_table(folder: Path) -> Split:
    frame, entry = protocol.load(folder, "fremtpl2_counts")
    train, test = protocol.positions(len(frame), train_cap=None, test_cap=None)
    X, y = frame.drop(columns=entry["target"]), frame[entry["target"]].to_numpy(float)
    return Split("claims", "regression", X.iloc[train], y[train], X.iloc[test], y[test])


def claims_figures(table: Split, predicted: np.ndarray) -> dict[str, float]:
    deviance = mean_poisson_deviance(table.y_test, predicted)
    return {"deviance": deviance, "predicted ÷ actual total": predicted.sum() / table.y_test.sum()}


def our_claims(table: Split) -> dict[str, float]:
    with protocol.measured() as cost:
        predicted = table.predict(
            kw.KernelRegressor(loss="poisson", exposure="Exposure").fit(table.X, table.y)
        )
    return claims_figures(table, predicted) | cost


def boosted_claims(table: Split) -> dict[str, float]:
    years, test_years = table.X["Exposure"].to_numpy(), table.X_test["Exposure"].to_numpy()
    shared = {"objective": "poisson", "num_threads": torch.get_num_threads()}
    with protocol.measured() as cost:
        X, X_test = peers.for_lightgbm(*(part.drop(columns="Exposure") for part in (table.X, table.X_test)))
        predicted = peers.stopped_lightgbm(X, table.y / years, STOPPED_BOOSTERS, shared, years).predict(
            X_test
        )
    return claims_figures(table, predicted * test_years) | cost


def violations(model: kw.KernelClassifier, table: Split) -> int:
    """Of random rows, each with one constrained column raised at random: how many moved the wrong way."""
    rng, directions, count = np.random.default_rng(0), MONOTONE[table.name], 0
    for name, direction in directions.items():
        n = -(-PROBES // len(directions))
        probes = pd.DataFrame({column: rng.choice(values, n) for column, values in table.X.items()})
        known = table.X[name][~table.X[name].isin(CODES[table.name])]
        low, high = np.sort(rng.choice(known, (2, n)) + rng.normal(0, 0.1 * known.std(), (2, n)), axis=0)
        before, after = (model.decision_function(probes.assign(**{name: v})) for v in (low, high))
        count += int((direction * (after - before) < -1e-9).sum())
    return count


def our_credit(table: Split) -> dict[str, float]:
    codes = dict.fromkeys(table.X, CODES[table.name]) if CODES[table.name] else None
    model = table.estimator(monotone=MONOTONE[table.name], special_values=codes).fit(table.X, table.y)
    cost = model.ledger_.loc["unconstrained", "query"] - model.ledger_.loc["fused", "query"]
    error = table.error(table.predict(model))
    return {"log loss": error, "violations": violations(model, table), "query score given up": cost}


def boosted_credit(table: Split) -> dict[str, float]:
    signs = [MONOTONE[table.name].get(name, 0) for name in table.X]
    candidates = [{**settings, "monotone_constraints": signs} for settings in peers.random_settings(20)]
    return {"log loss": peers.lightgbm(table, candidates, torch.get_num_threads())["error"]}


def bikes_table(folder: Path) -> Split:
    frame = kw.read_table(folder / "raw" / "SeoulBikeData.csv")
    X, y, cut = (
        frame.drop(columns="Rented Bike Count"),
        frame["Rented Bike Count"].to_numpy(float),
        len(frame) * 4 // 5,
    )
    return Split("bikes", "regression", X[:cut], y[:cut], X[cut:], y[cut:])


def our_bikes(table: Split) -> dict[str, float]:
    model = kw.KernelRegressor(loss="poisson", time="Date").fit(table.X, table.y)
    predicted, (low, high) = model.predict(table.X_test), model.predict_interval(table.X_test, 0.9).T
    covered = np.mean((low <= table.y_test) & (table.y_test <= high))
    return {"RMSE": table.error(predicted), "lowest forecast": predicted.min(), "90% coverage": covered}


def boosted_bikes(table: Split) -> dict[str, float]:
    X, X_test = (
        part.assign(Date=part["Date"].map(pd.Timestamp.toordinal), weekday=part["Date"].dt.weekday)
        for part in (table.X, table.X_test)
    )
    model = peers.fit_catboost(table.task, X, table.y, torch.get_num_threads())
    predicted = model.predict(peers.for_catboost(X_test)[0])
    return {"RMSE": root_mean_squared_error(table.y_test, predicted), "lowest forecast": predicted.min()}


def main() -> None:
    parser = protocol.parser(__doc__)
    parser.add_argument("jobs", nargs="*", default=["claims", "credit", "bikes"])
    given = parser.parse_args()
    whole = partial(protocol.split, given.data, train_cap=None, test_cap=None)
    jobs = [
        ("claims", partial(claims_table, given.data), our_claims, "Poisson LightGBM", boosted_claims),
        *(
            ("credit", partial(whole, name), our_credit, "tuned LightGBM", boosted_credit)
            for name in MONOTONE
        ),
        ("bikes", partial(bikes_table, given.data), our_bikes, "CatBoost", boosted_bikes),
    ]
    for job, make, ours, peer, theirs in jobs:
        if job in given.jobs:
            table = make()
            for who, work in ((peer, theirs), ("kernwright", ours)):
                found = protocol.once("jobs", f"{table.name}, {who}", partial(peers.apart, work, table))
                print(
                    f"{table.name}, {who}: " + ", ".join(f"{k} {v:.5g}" for k, v in found.items()), flush=True
                )


if __name__ == "__main__":
    main()
