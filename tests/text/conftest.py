import numpy as np
import pandas as pd
import pytest

import kernwright as kw

FILLER = "the parcel came on monday and my sister said that it was blue with long sleeves for a wedding"


@pytest.fixture(scope="session")
def reviews():
    """Reviews whose score follows one word and the price. Only the first holds "zanzibar"."""
    rng = np.random.default_rng(0)
    good, price = rng.random(240) < 0.5, rng.normal(size=240)
    verdicts = [
        rng.choice(["superb", "lovely", "perfect"] if it else ["awful", "torn", "itchy"]) for it in good
    ]
    texts = [
        " ".join(rng.permutation([word, *rng.choice(FILLER.split(), 7)])).capitalize() for word in verdicts
    ]
    texts[0] += " zanzibar"
    return pd.DataFrame({"review": texts, "price": price}), 2.0 * good + 0.5 * price + 0.1 * rng.normal(
        size=240
    )


@pytest.fixture(scope="session")
def one_fold():
    return [(np.arange(150), np.arange(150, 200))]


@pytest.fixture(scope="session")
def worded(reviews, one_fold):
    X, y = reviews
    return kw.KernelRegressor(kernel="words", cv=one_fold).fit(X[:200], y[:200])
