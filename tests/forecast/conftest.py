import numpy as np
import pandas as pd
import pytest

import kernwright as kw

QUICK = {"kernel": "linear", "time": "month", "series": "store", "horizon": 6, "cv": 2}


@pytest.fixture(scope="session")
def sales():
    """Twelve stores whose sizes span four decades, with a season, a wandering level and promotions."""
    rng = np.random.default_rng(0)
    months, stores = pd.date_range("2018-01-01", periods=60, freq="MS"), [f"s{k}" for k in range(12)]
    frame = pd.MultiIndex.from_product([stores, months], names=["store", "month"]).to_frame(False)
    promotion = rng.random((12, 60)) < 0.3
    logs = np.linspace(2, 11, 12)[:, None] + 0.2 * np.sin(np.arange(60) * np.pi / 6) + 0.15 * promotion
    logs += rng.normal(0, 0.03, (12, 60)).cumsum(1) + rng.normal(0, 0.02, (12, 60))
    return frame.assign(promotion=promotion.ravel(), sold=np.exp(logs).ravel())


@pytest.fixture(scope="session")
def known(sales):
    return sales[sales["month"] < "2022-07"]


@pytest.fixture(scope="session")
def later(sales):
    return sales[sales["month"] >= "2022-07"]


@pytest.fixture(scope="session")
def fit():
    def fit(frame, **settings):
        return kw.KernelForecaster(**QUICK | settings).fit(frame.drop(columns="sold"), frame["sold"])

    return fit


@pytest.fixture(scope="session")
def model(fit, known):
    return fit(known)
