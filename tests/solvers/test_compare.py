import json

import numpy as np
import pandas as pd
import pytest
from sklearn.kernel_ridge import KernelRidge

import kernwright as kw
from kernwright.cli import main
from kernwright.data.rows.table import read_rows
from kernwright.data.rows.targets import read_targets
from kernwright.fit.folds import make_folds
from kernwright.kernels import RBF, Leaf
from kernwright.solvers import Centers, Nystrom

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(200, 2)), columns=["a", "b"])
y = (np.sin(2 * X.a) + X.b + 0.1 * rng.normal(size=200)).rename("y")


def test_figures_match_an_independent_solve():
    found = kw.compare(X, y, kernel=RBF(1.0), alpha=0.1, scale=False, solvers=["cg", Nystrom(4), Nystrom(40)])
    assert list(found.index) == ["cholesky", "cg", "Nystrom(n_centers=4)", "Nystrom(n_centers=40)"]

    model = kw.KernelRegressor()
    [fold] = make_folds(
        read_rows(X, read_targets("regression", y), None, None, model).data, "auto", refit=False
    )
    (X_s, y_s), (X_q, y_q) = (
        (X.iloc[rows.numpy()], y.iloc[rows.numpy()]) for rows in (fold.support, fold.query)
    )
    peer = (
        KernelRidge(alpha=0.1, kernel="rbf", gamma=0.5).fit(X_s, y_s - y_s.mean()).predict(X_q) + y_s.mean()
    )
    assert found.error["cholesky"] == pytest.approx(np.sqrt(np.mean((peer - y_q) ** 2)))
    assert found.loc["cholesky", "size"] == 8 * (160 * 2 + 160 + 1)
    assert found.rms_difference.iloc[0] == 0 and found.correlation.iloc[0] == pytest.approx(1)
    assert found.rms_difference.iloc[1] < 1e-3 < found.rms_difference.iloc[3] < found.rms_difference.iloc[2]
    assert (
        "160 support rows" in found.attrs["notes"][0] and "RMSE on 40 query rows" in found.attrs["notes"][1]
    )


def test_classes_are_scored_by_log_loss():
    solvers = ["cells", "random_features", Centers(8, max_epochs=60)]
    found = kw.compare(X, np.where(y > 0, "up", "down"), kernel=RBF(1.0), alpha=0.3, solvers=solvers)
    assert (found.error < 0.3).all() and (found.correlation > 0.9).all()


def test_a_solver_that_cannot_run_gives_its_reason():
    found = kw.compare(X, y, kernel=Leaf(5), alpha=1.0, solvers=["centers", "cg"])
    assert "needs gradients" in found.status["centers"] and np.isnan(found.error["centers"])
    assert found.correlation["cg"] > 0.999

    found = kw.compare(X, y, kernel=RBF(1.0), alpha=0.1, solvers=[Nystrom(8)], max_memory="100kB")
    assert "100.0 kB is allowed" in found.status["cholesky"]
    assert np.isfinite(found.error["nystrom"]) and found.correlation.isna().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solvers": ["lu"]}, "Unknown solver 'lu'"),
        ({"kernel": ["rbf", "yat"]}, "Unknown kernel"),
        ({"max_support": 1}, "max_support"),
        ({"task": "ranking"}, "task must be"),
        ({"max_memory": 10}, "No solver can run"),
    ],
)
def test_bad_requests_are_named(options, message):
    with pytest.raises(kw.InputError, match=message):
        kw.compare(X, y, **options)


def test_the_command_prints_what_the_function_returns(tmp_path, capsys):
    X.join(y).to_parquet(tmp_path / "t.parquet")
    command = [
        "compare",
        str(tmp_path / "t.parquet"),
        "--target",
        "y",
        "--kernel",
        "rbf",
        "--max-support",
        "60",
    ]
    expected = kw.compare(X, y, kernel="rbf", solvers="nystrom", max_support=60)
    assert main([*command, "--solver", "nystrom", "--json"]) == 0
    lines = json.loads(capsys.readouterr().out)["solvers"]
    assert {line["solver"]: line["error"] for line in lines} == pytest.approx(expected.error.to_dict())

    assert main([*command, "--solver", "cg,boosting"]) == 0
    out = capsys.readouterr().out
    assert f"{expected.error['cholesky']:.4g}" in out and "boosting solver needs trees" in out
    assert main([*command, "--solver", "lu"]) == 2
