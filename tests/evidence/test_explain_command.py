import json

import pytest

import kernwright as kw
from kernwright.cli import main

# Importing shap raises these. Python hides them from users, but pytest does not.
pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")


@pytest.fixture
def explain(case, tmp_path, capsys):
    def run(kind, *options, **changes):
        model, _, _, X, _ = case(kind)
        model.save(tmp_path / "m.kw")
        X[:5].assign(**changes).to_csv(tmp_path / "t.csv", index=False)
        status = main(["explain", str(tmp_path / "m.kw"), str(tmp_path / "t.csv"), *options])
        printed = capsys.readouterr()
        return status, printed.err if status else printed.out

    return run


def test_json_holds_the_models_own_figures(case, explain):
    model, _, _, X, _ = case("default")
    found = json.loads(explain("default", "--row", "2", "--top", "3", "--json")[1])
    assert found["prediction"] == pytest.approx(model.predict(X[1:2])[0])
    assert found["interval"] == pytest.approx(model.predict_interval(X[1:2])[0])
    moved = found["other_columns"] + sum(reason["effect"] for reason in found["reasons"])
    assert found["typical"] + moved == pytest.approx(found["prediction"])
    assert [w["witness"] for w in found["witnesses"]] == model.explain(X[1:2], 3).witnesses.witness.tolist()


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("default", "Likely between"),
        ("two classes", "the log odds of"),
        ("default classes", "with probability"),
        ("counts", "the logarithm of y per unit of years"),
        ("survival", "event at"),
        ("centers", "made-up typical rows"),
    ],
)
def test_each_kind_of_model_is_put_in_words(explain, kind, words):
    status, text = explain(kind, "--row", "1")
    assert status == 0 and words in text and "The row is ordinary" in text


def test_an_odd_row_is_declined_in_words(explain):
    text = explain("default", "--row", "1", colour="[red]mauve")[1]
    assert "Do not rely on this" in text and "colour: a category never seen in training" in text


def test_training_rows_are_counted_from_1(table, tmp_path, capsys):
    X, ys = table(60, 0)
    X = X.reset_index(drop=True)
    kw.KernelRegressor(kernel="laplace", alpha=1e-3, cv=2).fit(X, ys["number"].to_numpy()).save(
        tmp_path / "m.kw"
    )
    X.to_csv(tmp_path / "t.csv", index=False)
    main(["explain", str(tmp_path / "m.kw"), str(tmp_path / "t.csv"), "--row", "7", "--json"])
    assert json.loads(capsys.readouterr().out)["witnesses"][0]["witness"] == 7


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--row", "6"], "has 5 data rows"),
        (["--row", "0"], "--row"),
        (["--row", "1", "--reasons-for", "q"], "not 'q'"),
    ],
)
def test_mistakes_get_one_line(explain, options, words):
    status, text = explain("two classes", *options)
    assert status == 2 and words in text and text.count("\n") == 1
