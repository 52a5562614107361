"""Mauna Loa's weekly CO2 (Keeling and Whorf, from statsmodels): forecasts, and the cost of frequencies."""

import argparse
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import peers
import protocol
from statsmodels.datasets import co2

import kernwright as kw

once = partial(protocol.once, "seasons")


def mauna_loa() -> protocol.Split:
    """The last five years are the test rows."""
    frame = co2.load_pandas().data.dropna().rename_axis("date").reset_index()
    late = frame["date"] > frame["date"].max() - pd.DateOffset(years=5)
    X, y = frame[["date"]], frame["co2"].to_numpy()
    return protocol.Split("mauna_loa", "regression", X[~late], y[~late], X[late], y[late])


def ours(table: protocol.Split, kernel: str) -> dict[str, Any]:
    model = kw.KernelRegressor(kernel=kernel, time="date").fit(table.X, table.y)
    return {"error": table.error(table.predict(model)), "ledger": model.ledger_.round(3).to_string()}


def in_days(table: protocol.Split) -> protocol.Split:
    """The date as a plain number, which brings no ready-made yearly sine and cosine with it."""
    X, X_test = (X.assign(date=(X["date"] - pd.Timestamp(0)).dt.days) for X in (table.X, table.X_test))
    return replace(table, X=X, X_test=X_test)


def lightgbm(table: protocol.Split) -> dict[str, Any]:
    """LightGBM's defaults, on the date as a number of days and as a day of the year."""
    from lightgbm import LGBMRegressor

    days = in_days(table)
    model = LGBMRegressor(verbose=-1).fit(days.X.assign(day=table.X["date"].dt.dayofyear), table.y)
    return {"error": table.error(model.predict(days.X_test.assign(day=table.X_test["date"].dt.dayofyear)))}


def frequencies(table: protocol.Split, axis: str) -> dict[str, Any]:
    """The capacity map on the training years: 500 support rows at random, and the others as query rows."""
    rows = np.random.default_rng(0).permutation(len(table.y))
    study = kw.selection.Study(table.X, table.y, support=rows[:500], query=rows[500:])
    return study.capacity_map(axis).reset_index(names="frequencies").to_dict("list")


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    warnings.simplefilter("ignore", kw.KernwrightWarning)
    table = mauna_loa()
    default = once("default", partial(ours, table, "auto"))
    print(f"{default['ledger']}\n\nRMSE on the last five years ({len(table.y_test)} rows), in ppm")
    models = {
        "default": lambda: default,
        "default, date as a number": partial(ours, in_days(table), "auto"),
        "LightGBM": partial(peers.apart, lightgbm, table),
        "RBF": partial(ours, table, "rbf"),
        "RBF, date as a number": partial(ours, in_days(table), "rbf"),
    }
    for name, work in models.items():
        error = once(name, work)["error"]
        print(f"{name:26} {error:6.2f}   default / this = {default['error'] / error:.2f}")
    for axis in ("density_frequencies", "free_frequencies"):
        found = once(axis, partial(frequencies, table, axis))
        print(f"\n{axis}\n{pd.DataFrame(found).round(3).to_string(index=False)}")


if __name__ == "__main__":
    main()
