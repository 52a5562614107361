"""Every piece of evidence, on the tables that are most likely to break one."""

import numpy as np
import pandas as pd
import pytest

import kernwright as kw

pytestmark = pytest.mark.filterwarnings("ignore::kernwright.KernwrightWarning")

N = 60
rng = np.random.default_rng(0)
PLAIN = pd.DataFrame({"a": rng.normal(size=N), "b": rng.normal(size=N)})
WORDS = np.array(["late", "broken", "fine", "quick", "cheap", "noisy", "parcel", "again"])
TABLES = {
    "array": PLAIN.to_numpy(),
    "one column": PLAIN[["a"]],
    "five rows": PLAIN[:5],
    "only categories": pd.DataFrame({"c": list("xyz") * 20, "d": [True, False] * 30}),
    "gaps": PLAIN.mask(rng.random((N, 2)) < 0.4).assign(nothing=np.nan, same=1),
    "huge and tiny": PLAIN * [1e150, 1e-150],
    "text and dates": PLAIN.assign(
        note=[" ".join(rng.choice(WORDS, 6)) for _ in range(N)],
        when=pd.date_range("2024", periods=N, freq="31h", tz="Europe/Oslo").where(np.arange(N) % 9 > 0),
    ),
    "wide": pd.DataFrame(rng.normal(size=(N, 520))),
    "dated index": PLAIN.set_index(pd.date_range("2024", periods=N, tz="Europe/Oslo")),
    "two-level index": PLAIN.set_index(pd.MultiIndex.from_product([list("uvw"), range(20)])),
    "repeated index": PLAIN.set_index(np.arange(N) // 2),
}


@pytest.mark.parametrize("name", TABLES)
def test_the_evidence_adds_up(name):
    X = TABLES[name]
    labels = getattr(X, "index", pd.RangeIndex(N))
    y = PLAIN.a.to_numpy()[: len(X)] + np.random.default_rng(1).normal(size=len(X))
    model = kw.KernelRegressor(kernel=kw.kernels.RBF(3.0), alpha=0.5, cv=2).fit(X, y)
    predicted, found, why = model.predict(X[:3]), model.explain(X[:3]), model.reasons(X[:1], reference=2)
    np.testing.assert_allclose(found.base + found.contributions.sum(axis=1), predicted)
    np.testing.assert_allclose(why.base_values + why.values.sum(1), predicted[:1])
    assert found.centers.tolist() == labels.tolist()
    ends = model.predict_interval(X[:3], 0.8)
    assert (ends[:, 0] < predicted).all() and (predicted < ends[:, 1]).all()
    assert not model.abstain(X).any()
    assert model.feature_importances_.sum() == pytest.approx(1)
    for column in why.feature_names[-2:]:
        assert np.isfinite(model.effect(column, 3)).all(axis=None)
    worst = model.suspect_labels(1).index
    assert model.without(rows=worst).explain(X[:1]).centers.tolist() == labels.drop(worst).tolist()


def test_level_means_and_special_codes_stay_out_of_sight():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"town": rng.integers(0, 90, 400).astype(str), "age": rng.uniform(20, 70, 400)})
    X.loc[::7, "age"] = -9
    y = X.town.astype(int) % 5 + 3 * (X.age < 0) + rng.normal(size=400)
    model = kw.KernelRegressor(kernel="rbf", categorical="town", special_values={"age": [-9]}, cv=2).fit(X, y)
    found, why = model.explain(X[:1], 3), model.reasons(X[:1])
    assert (
        found.witnesses.columns[4:-2].sort_values(ascending=False).tolist()
        == why.feature_names
        == ["town", "age"]
    )
    assert found.witnesses.age.tolist() == X.age[found.witnesses.witness].tolist()
    assert why.values[0, 1] == pytest.approx(3 * 6 / 7, abs=0.8)
    assert model.effect("age").index.min() >= 20
    assert model.effect("age").mean(axis=None) == pytest.approx(y[X.age > 0].mean(), abs=0.25)
    assert model.abstain(X.assign(age=-900)).all()
