"""The manual's recipes for MLflow and for a JSON endpoint, run as they are written."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kernwright as kw

PAGE = (Path(__file__).parents[1] / "docs" / "deploying.md").read_text()
SCRIPT, SAVING, ENDPOINT = re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
RNG = np.random.default_rng(0)
X = pd.DataFrame({"tenure": RNG.normal(size=80), "plan": RNG.choice(["monthly", "yearly"], 80)})
NEW = pd.DataFrame({"plan": ["monthly", None, "yearly"], "tenure": [-1.0, 0.5, np.nan]})


@pytest.fixture
def expected(tmp_path, monkeypatch):
    """What the model in churn.kw answers for the new rows."""
    monkeypatch.chdir(tmp_path)
    y = np.where(X["tenure"] + RNG.normal(size=80) < 0, "Yes", "No")
    model = kw.KernelClassifier(kernel=kw.kernels.RBF(2.0), alpha=1.0, cv=2, threshold=0.3).fit(X, y)
    model.save("churn.kw")
    return pd.DataFrame({"prediction": model.predict(NEW), "probability": model.predict_proba(NEW)[:, 1]})


def test_mlflow_serves_the_model_file_with_no_pickle(expected, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    pytest.importorskip("mlflow")
    Path("churn_model.py").write_text(SCRIPT)
    exec(SAVING, names := {})
    Path("churn.kw").unlink()
    for served in (names["served"], names["mlflow"].pyfunc.load_model("churn")):
        pd.testing.assert_frame_equal(served.predict(NEW), expected)
    assert not list(Path("churn").rglob("*.pkl*"))


def test_the_endpoint_answers_rows_and_refuses_mistakes(expected):
    pytest.importorskip("flask")
    exec(ENDPOINT, names := {"__name__": "endpoint"})
    client, rows = names["app"].test_client(), NEW.to_json(orient="records")
    answer = client.post("/predict", data=rows, content_type="application/json")
    pd.testing.assert_frame_equal(pd.DataFrame(answer.json), expected)
    for row, line in (({"plan": "monthly", "tenure": "-1"}, 0), ({"plan": "yearly", "tenure": None}, 2)):
        assert client.post("/predict", json=row).json == [pytest.approx(expected.iloc[line].to_dict())]
    assert "needs the column 'tenure'" in client.post("/predict", json={"plan": "monthly"}).json["error"]
    for wrong in (
        [],
        {},
        "text",
        3,
        [{"plan": {"a": 1}, "tenure": 1}],
        {"plan": "monthly", "tenure": "long"},
    ):
        assert client.post("/predict", json=wrong).status_code == 400
