"""The seasonal naive line of a model that has `time=` and nothing else."""

import numpy as np
import pandas as pd
import pytest
import torch

import kernwright as kw
from kernwright.fit.stacking import cross_fit
from kernwright.kernels import Data
from kernwright.losses import loss_for

pytestmark = pytest.mark.filterwarnings("ignore::kernwright.KernwrightWarning")


def repeating(when, season, noise=0.0):
    """Two shops and two goods, each pair with a jagged season of its own."""
    rng = np.random.default_rng(0)
    X = pd.MultiIndex.from_product([["a", "b"], [7, 9], when], names=["shop", "good", "when"]).to_frame(False)
    y = rng.uniform(10, 90, (4, season))[:, np.arange(len(when)) % season].ravel()
    return X.assign(other=rng.integers(5, size=len(X))), y + noise * rng.normal(size=len(y))


@pytest.mark.parametrize(
    ("when", "season"),
    [
        (pd.date_range("2015-01-31", periods=72, freq="ME"), 12),
        (pd.bdate_range("2024-01-01", periods=72), 5),
        (np.arange(72) * 2, 6),
    ],
    ids=["months", "weekdays", "numbers"],
)
def test_finds_the_series_and_the_season(when, season):
    X, y = repeating(when, season)
    late = (X["when"] >= when[60]).to_numpy()
    model = kw.KernelRegressor(kernel="linear", time="when", cv=2).fit(X[~late], y[~late])
    assert model.ledger_.loc["seasonal naive", "weight"] == 1
    np.testing.assert_allclose(model.predict(X[late]), y[late])


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_is_saved_exported_explained_and_edited(tmp_path, loss):
    X, y = repeating(pd.date_range("2024-01-01", periods=70), 7, noise=0.1)
    model = kw.KernelRegressor(kernel="linear", time="when", loss=loss, cv=2).fit(X, y)
    later = X[-3:].assign(when=lambda it: it["when"] + pd.Timedelta(weeks=2), shop=["b", "b", "new"])
    np.testing.assert_allclose(model.predict(later), [*y[-3:-1], y.mean()])
    model.save(tmp_path / "m.kw")
    np.testing.assert_array_equal(kw.load(tmp_path / "m.kw").predict(later), model.predict(later))
    assert model.export_onnx(tmp_path / "m.onnx", rows=True).exists()  # The export checks its own answers.
    assert model.explain(later[:1], top=1).witnesses["witness"].tolist() == [len(X) - 3]
    assert model.without(rows=[len(X) - 3]).predict(later[:1]) == pytest.approx(y[-10])


def test_a_model_that_loses_to_it_says_so():
    X, y = repeating(pd.date_range("2024-01-01", periods=70), 7, noise=0.1)
    with pytest.warns(kw.KernwrightWarning, match="worse than repeating the last season"):
        model = kw.KernelRegressor(kernel="linear", time="when", keep_rows=False, cv=2).fit(X, y)
    assert model.ledger_["weight"].to_dict() == {"linear": 1, "seasonal naive": 0, "fused": 1}
    assert model.expected_error().endswith("the model is worse.")


def test_events_at_any_moment_are_gathered_by_the_day():
    when = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.random.default_rng(0).uniform(0, 42, 500), "D")
    X, y = pd.DataFrame({"when": when.floor("s")}), when.day_of_week.to_numpy() % 3.0
    ledger = kw.KernelRegressor(kernel="linear", time="when", cv=2).fit(X, y).ledger_
    assert ledger.loc["seasonal naive", "query"] > 0.98


def test_a_useless_machine_does_not_spoil_the_fused_line():
    y = torch.randn(200, 1, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    query = Data(y[:, :0], y, (), times=torch.arange(200.0))
    _, fused = cross_fit(
        torch.stack([y + 0.1, y + 50]), [False] * 2, torch.ones(2).double(), query, loss_for(query), y
    )
    torch.testing.assert_close(fused, y + 0.1)
