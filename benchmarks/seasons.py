"""Mauna Loa's weekly CO2, as statsmodels ships it (Keeling and Whorf): forecasts, and the cost of frequencies."""

import argparse
import warnings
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


def lightgbm(table: protocol.Split) -> dict[str, Any]:
    """LightGBM's defaults, on the date as a number of days and as a day of the year."""
    from lightgbm import LGBMRegressor

    def numbers(X: pd.DataFrame) -> pd.DataFrame:
        dates = X["date"]
        return pd.DataFrame({"days": (dates - pd.Timestamp(0)).dt.days, "day_of_year": dates.dt.dayofyear})

    model = LGBMRegressor(verbose=-1).fit(numbers(table.X), table.y)
    return {"error": table.error(model.predict(numbers(table.X_test)))}


def frequencies(table: protocol.Split, axis: str, forward: bool) -> dict[str, Any]:
    """The capacity map on the training years, with query rows that are later, or scattered among the others."""
    rows = np.arange(len(table.y)) if forward else np.random.default_rng(0).permutation(len(table.y))
    cut = len(rows) - 260 if forward else 500
    support = np.random.default_rng(0).choice(rows[:cut], 500, replace=False)
    study = kw.selection.Study(table.X, table.y, support=support, query=rows[cut:], time="date")
    return study.capacity_map(axis).reset_index(names="frequencies").to_dict("list")


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    warnings.simplefilter("ignore", kw.KernwrightWarning)
    table = mauna_loa()
    default = once("default", partial(ours, table, "auto"))
    print(f"{default['ledger']}\n\nRMSE on the last five years ({len(table.y_test)} rows), in ppm")
    print(f"{'default':10} {default['error']:.2f}")
    for name, work in (
        ("LightGBM", partial(peers.apart, lightgbm, table)),
        ("RBF", partial(ours, table, "rbf")),
    ):
        error = once(name, work)["error"]
        print(f"{name:10} {error:.2f}   default / this = {default['error'] / error:.2f}")
    for axis in ("density_frequencies", "free_frequencies"):
        found = once(axis, partial(frequencies, table, axis, False))
        print(f"\n{axis}\n{pd.DataFrame(found).round(3).to_string(index=False)}")


if __name__ == "__main__":
    main()
