"""Exported models under onnxruntime, against `predict` on new rows."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import kernwright as kw
from kernwright.cli import main
from kernwright.kernels.base import KERNELS
from kernwright.kernels.text.joined import Joined

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
tracing = pytest.importorskip("kernwright.export.tracing")

K, S = kw.kernels, kw.solvers
pytestmark = pytest.mark.filterwarnings("ignore::kernwright.errors.KernwrightWarning")


def make_table(n, seed):
    generator = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "size": generator.normal(size=n) * (1 + seed),
            "gappy": np.where(generator.random(n) < 0.2, np.nan, generator.normal(size=n)),
            "colour": generator.choice(["red", "Blue", "grün", None], n),
            "shop": generator.choice([f"s{k}" for k in range(80 + 5 * seed)], n),
            "new": generator.random(n) < 0.5,
        }
    )
    shop = X["shop"].str[1:].astype(int) % 3
    y = (
        np.sin(2 * X["size"])
        + X["gappy"].fillna(1)
        + (X["colour"] == "red")
        + shop
        + 0.1 * generator.normal(size=n)
    )
    return X, y.rename("y")


TRADES = ["baker", "brewer", "clerk", "cook", "driver", "mason", "nurse", "pilot", "tailor"]
X, Y = make_table(400, 0)
NEW = make_table(700, 1)[0]
NEW.loc[:3, "colour"] = ["RED", "blue ", "mauve", "N/A"]
NEW.loc[4, "size"] = np.nan


def the_manuals_feed():
    page = (Path(__file__).parents[2] / "docs" / "serving.md").read_text()
    exec(re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)[0], names := {})
    return names["feed"]


feed = the_manuals_feed()


def served(model, table, folder):
    onnx.checker.check_model(path := model.export_onnx(folder / "m.onnx", rows=True))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return dict(
        zip(
            [each.name for each in session.get_outputs()],
            session.run(None, feed(session, table)),
            strict=True,
        )
    )


def assert_matches(model, table, folder):
    found, expected = served(model, table, folder), model.predict(table)
    assert found["prediction"].shape == expected.shape
    if hasattr(model, "classes_"):
        assert found["prediction"].tolist() == expected.tolist()
        np.testing.assert_allclose(found["probabilities"], model.predict_proba(table), rtol=0, atol=1e-6)
    else:
        assert expected.std() > 0
        np.testing.assert_allclose(found["prediction"], expected, rtol=0, atol=1e-5)
    assert found["abstain"].tolist() == model.abstain(table).tolist()
    if isinstance(model, kw.KernelRegressor):
        ends, std = model.predict_interval(table), model.predict(table, return_std=True)[1]
        exported = np.stack([found["lower"], found["upper"]], -1)
        np.testing.assert_allclose(exported, ends, rtol=0, atol=1e-5 * ends.std())
        np.testing.assert_allclose(found["std"], std, rtol=1e-4)


def quick(kind=kw.KernelRegressor, **options):
    return kind(**{"kernel": K.RBF(2.0), "alpha": 0.1, "cv": [(np.arange(50), np.arange(50, 80))]} | options)


@pytest.fixture(scope="module")
def default():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("kernwright.fit.tuning.NEGLIGIBLE_WEIGHT", 0)  # So that the trees are kept too.
        return quick(kernel="auto", alpha="auto").fit(X, 1e5 * (Y + 3 * (X["size"] > 0.3)))


def test_the_default_model(default, tmp_path):
    assert len(default.model_.machines) > 1
    assert_matches(default, NEW, tmp_path)


def test_the_default_classifier(tmp_path):
    model = quick(kw.KernelClassifier, kernel="auto", alpha="auto").fit(
        X, pd.qcut(Y, 3, list("abc")).astype(str)
    )
    assert_matches(model, NEW, tmp_path)
    assert json.loads(
        {p.key: p.value for p in onnx.load(tmp_path / "m.onnx").metadata_props}["classes"]
    ) == list("abc")


BUILT = {
    "sum": K.Leaf(8) + 0.5 * K.RBF(2.0),
    "mixture": K.Mixture([K.Linear(), K.Matern(2.0, nu=2.5)], [1, 2]),
    "product": K.Leaf(8) * K.Matern(2.0, nu=0.5),
    "columns": K.Columns(K.RBF(1.0), ["colour", "shop"]),
    "leaf": K.Leaf(20),
}


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, it in KERNELS.items()
        if it.__module__.startswith("kernwright") and not issubclass(it, Joined)
    ],
)
def test_every_kernel(name, tmp_path):
    assert_matches(quick(kernel=BUILT.get(name, name)).fit(X[:150], Y[:150]), NEW, tmp_path)


@pytest.mark.parametrize("column", ["colour", "size"])
@pytest.mark.parametrize("name", ["spectral", "additive", "sparse_linear", "metric"])
def test_a_table_of_one_kind_of_column_with_a_wild_value(name, column, tmp_path):
    model = quick(kernel=name).fit(X[[column]][:150], Y[:150])
    assert_matches(model, NEW.assign(size=NEW["size"].mask(NEW.index == 7, 500.0))[[column]], tmp_path)


class Periodic(K.Kernel):
    def forward(self, a, b):
        return (a[:, None] - b).sin().square().sum(2).neg().exp() + 1 / (1 + torch.cdist(a, b) ** 2)


def test_a_new_built_in_kernel_needs_no_line_in_the_exporter(tmp_path, monkeypatch):
    monkeypatch.setattr(Periodic, "__module__", "kernwright.kernels.periodic")
    assert_matches(quick(kernel=Periodic()).fit(X[["size", "gappy"]], Y), NEW[["size", "gappy"]], tmp_path)


def test_an_operation_without_a_rule_is_named(tmp_path, monkeypatch):
    model = quick().fit(X, Y)
    monkeypatch.delitem(tracing._RULES, "exp2")
    with pytest.raises(kw.InputError, match="exp2 has no rule"):
        model.export_onnx(tmp_path / "m.onnx", rows=True)


@pytest.mark.parametrize(
    "options",
    [
        {"kernel": "yat", "solver": S.Centers(8, max_epochs=5)},
        {"kernel": "metric", "solver": S.Centers(8, max_epochs=5)},
        {"solver": S.Nystrom(30)},
        {"solver": S.Cells(60)},
        {"solver": S.Cells(300)},
        {"kernel": K.Leaf(30), "solver": "boosting"},
        {"kernel": K.Leaf(3, min_rows=1000), "solver": "boosting", "stump": True},
        {"scale": False},
    ],
    ids=str,
)
def test_every_form_of_expansion(options, tmp_path):
    options = dict(options)
    if options.pop("stump", False):
        assert served(quick(**options).fit(X, Y), NEW, tmp_path)["prediction"] == pytest.approx(Y.mean())
    else:
        assert_matches(quick(**options).fit(X, pd.DataFrame({"a": Y, "b": Y**2})), NEW, tmp_path)


def test_dates_special_codes_and_numbered_or_ordered_categories(tmp_path):
    def table(n, start):
        generator = np.random.default_rng(n)
        when = pd.Timestamp(start) + pd.to_timedelta(generator.integers(0, 1500 * 86400, n), "s")
        return pd.DataFrame(
            {
                "when": when.where(generator.random(n) > 0.05),
                "score": generator.choice([-9, -8, np.nan, 1, 2, 3.5, 7], n),
                "code": generator.choice([10, 20.5, np.nan, 30, n], n),
                "grade": pd.Categorical(
                    generator.choice(["lo", "mid", "hi", None], n), ["lo", "mid", "hi"], ordered=True
                ),
            }
        )

    old = table(300, "1968-01-01")
    model = quick(categorical="code", special_values={"score": [-9, -8]}).fit(old, Y[:300])
    assert len(model.model_.schema.fitted[0].cycles) >= 4
    assert_matches(model, table(200, "1969-06-01"), tmp_path)


def test_counts_are_multiplied_by_their_exposure(tmp_path):
    counts = np.random.default_rng(0).poisson(np.exp(Y / 3))
    model = quick(loss="poisson", exposure="years").fit(X.assign(years=1.5), counts)
    assert_matches(model, NEW.assign(years=np.linspace(0.1, 2, len(NEW))), tmp_path)


@pytest.mark.parametrize("zone", ["Europe/Berlin", "+05:30"])
def test_a_local_clock_and_a_placeholder_are_exported(zone, tmp_path):
    when = pd.Series(pd.date_range("2023-03-20", periods=150, freq="5h", tz=zone, unit="us"))
    table = pd.DataFrame({"when": when.mask(when.index % 25 == 0, pd.Timestamp("1900-01-01", tz=zone))})
    assert_matches(quick().fit(table, np.sin(when.dt.hour / 4)), table, tmp_path)


def test_survival_gives_its_risk_score(tmp_path):
    model = quick(kw.KernelSurvival).fit(
        X, pd.DataFrame({"time": np.exp(-Y), "event": np.arange(len(X)) % 3 > 0})
    )
    assert_matches(model, NEW, tmp_path)


@pytest.mark.parametrize("labels", [[False, True], [3, 7]])
def test_a_threshold_decides_and_labels_keep_their_type(labels, tmp_path):
    model = quick(kw.KernelClassifier, threshold=0.3).fit(X, np.array(labels)[(Y > 2).astype(int)])
    assert_matches(model, NEW, tmp_path)


def test_no_rows_in_gives_no_rows_out(default, tmp_path):
    assert served(default, NEW[:0], tmp_path)["prediction"].shape == (0,)


def test_columns_may_have_the_graphs_own_names(tmp_path):
    table = pd.DataFrame({"prediction": X["size"], "_0": X["gappy"], "価格 (¥)": X["new"], "unused": 1})
    model = quick().fit(table, Y)
    assert served(model, table, tmp_path)["prediction_"] == pytest.approx(model.predict(table))


def test_an_array_has_inputs_x0_and_on(tmp_path):
    model = quick().fit(X[["size", "gappy"]].to_numpy(), Y)
    assert_matches(model, NEW[["size", "gappy"]].set_axis(["x0", "x1"], axis=1), tmp_path)


def test_the_command_writes_a_file_that_serves_without_torch(default, tmp_path):
    default.save(tmp_path / "m.kw")
    assert main(["export", str(tmp_path / "m.kw"), "--rows"]) == 0
    row = {"size": 0.5, "gappy": 1.0, "colour": "red", "shop": "s3", "new": 1.0}
    script = (
        "import sys, numpy, onnxruntime;"
        f"inputs = {{name: numpy.array([cell]) for name, cell in {row}.items()}};"
        "session = onnxruntime.InferenceSession('m.onnx');"
        "print(session.run(['prediction'], inputs)[0][0], 'torch' in sys.modules)"
    )
    answer, torch_loaded = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, text=True
    ).split()
    assert float(answer) == pytest.approx(default.predict(pd.DataFrame([row]))[0]) and torch_loaded == "False"


@pytest.mark.parametrize("route", ["keep_rows", "compress"])
def test_a_model_without_rows_needs_no_flag_and_warns_of_nothing(route, default, tmp_path, recwarn):
    model = default.compress(16) if route == "compress" else quick(keep_rows=False).fit(X, Y)
    recwarn.clear()
    model.export_onnx(tmp_path / "m.onnx")
    assert not recwarn.list
    assert_matches(model, NEW.assign(size=NEW["size"] * 3), tmp_path)


@pytest.mark.parametrize("keep_rows", [True, False])
def test_a_category_that_is_read_by_its_words(keep_rows, tmp_path):
    trades = [f"{rank} {trade}" for rank in ("junior", "senior", "chief", "acting") for trade in TRADES]
    table = X[["size", "gappy"]].assign(job=np.random.default_rng(0).choice([*trades, None], len(X)))
    y = table["size"] + table["job"].str.startswith("chief").eq(True)
    model = quick(kernel=["words", "rbf"], alpha="auto", keep_rows=keep_rows).fit(table, y)
    assert model.ledger_.weight["words"] > 0.5
    known = table["job"].isna() | table["job"].isin(model.model_.schema.column("job").labels)
    assert_matches(model, table[known].assign(size=table["size"] + 0.1), tmp_path)


def test_each_kind_of_row_gets_its_own_model(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"patient_id": np.arange(70).repeat(5), "dose": rng.normal(size=350)})
    table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(
        np.tile(np.arange(5) * 70, 70) + table["patient_id"], "D"
    )
    y = rng.normal(size=70).repeat(5) + table["dose"] + np.sin(table["day"].dt.dayofyear / 40) * 2
    model = kw.KernelRegressor(kernel="in_context").fit(table[:300], y[:300] + 0.1 * rng.normal(size=300))
    assert model.model_.structure.variants
    later = table.assign(day=table["day"] + pd.Timedelta(days=90))
    assert_matches(model, pd.concat([table, later]).sample(200, random_state=0), tmp_path)
    assert_matches(model, table[:2], tmp_path)


def test_the_evidence_can_be_left_out(tmp_path):
    path = quick().fit(X, Y).export_onnx(tmp_path / "m.onnx", rows=True, coverage=None, rate=None)
    assert [each.name for each in onnx.load(path).graph.output] == ["prediction", "raw"]


def test_the_command_compresses_and_says_what_that_cost(tmp_path, capsys):
    quick().fit(X[:150], Y[:150]).save(tmp_path / "m.kw")
    assert main(["export", str(tmp_path / "m.kw"), "--compress"]) == 0
    said = capsys.readouterr()
    assert (
        "Compressing took the RMSE from" in said.out
        and "holds no row" in said.out
        and "Warning" not in said.err
    )


class Stretched(K.RBF):
    def embed(self, x):
        return 2 * super().embed(x)


@pytest.mark.parametrize(
    ("options", "extra", "message"),
    [
        ({"kernel": Stretched(2.0)}, {}, "kernel Stretched"),
        ({"solver": S.RandomFeatures(16)}, {}, "random_features solver"),
        (
            {},
            {"remark": [f"the shop sold {k} of the {k % 7} large blue things" for k in range(400)]},
            "text column 'remark'",
        ),
    ],
)
def test_what_cannot_be_exported_is_refused_by_name(options, extra, message, tmp_path):
    (path := tmp_path / "m.onnx").write_text("kept")
    with pytest.raises(kw.InputError, match=message):
        quick(**options).fit(X.assign(**extra), Y).export_onnx(path)
    assert path.read_text() == "kept"


def test_a_graph_that_disagrees_is_not_written(tmp_path, monkeypatch):
    model = quick().fit(X, Y)
    monkeypatch.setitem(tracing._RULES, "exp2", lambda x: x.exp())
    with pytest.raises(kw.InputError, match="off by up to"):
        model.export_onnx(tmp_path / "m.onnx", rows=True)
    assert not list(tmp_path.iterdir())
