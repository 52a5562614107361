"""A call raises one warning at most, and it points at the user's line."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import kernwright as kw

pytestmark = pytest.mark.filterwarnings("error")

rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "size": rng.normal(size=240),
        "rate": rng.random(240),
        "plan": rng.choice(["monthly", "yearly"], 240),
        "roof": ["thatch", "glass", *rng.choice(["tile", "slate"], 237), "tin"],
        "town": [f"T{n}" for n in rng.integers(0, 70, 240)],
        "store_id": np.arange(240) // 30,
        "pool": [1.0, 2.0, *[np.nan] * 238],
    }
)
y = X["size"] + rng.normal(0, 0.5, 240)


@pytest.fixture(scope="module")
def pipeline():
    return make_pipeline(kw.KernelRegressor(kernel="linear", cv=2)).fit(X, y)


def test_one_warning_gathers_all_that_is_unlike_the_training_table(pipeline):
    new = X.assign(size=np.nan, plan="weekly", rate=["oops", *X["rate"][1:]])
    with pytest.warns(
        kw.KernwrightWarning, match=r"(?s)'rate' should hold.*'plan' has a.*'size' has no"
    ) as caught:
        pipeline.predict(new)
    assert [warning.filename for warning in caught] == [__file__]


def test_new_levels_of_an_id_or_of_many_levels_are_ordinary(pipeline):
    assert np.isfinite(pipeline.predict(X[:1].assign(town="Elsewhere", store_id=99))).all()


def test_cross_validation_of_an_ordinary_table_is_silent():
    assert (
        cross_val_score(kw.KernelRegressor(kernel="linear", cv=2), X, y, cv=2, error_score="raise").min()
        > 0.5
    )


def test_reading_a_file_warns_once():
    with pytest.warns(
        kw.KernwrightWarning, match=r"(?s)named 'a'.*holds totals.*should hold a number"
    ) as caught:
        kw.read_table(io.StringIO("n,a,a\np,1,2\nq,x,3\nr,4,5\nTotal,5,10\n"))
    assert [warning.filename for warning in caught] == [__file__]
