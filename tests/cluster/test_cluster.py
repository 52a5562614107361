"""On a real cluster of two one-core nodes, which stays on loopback."""

import json
import logging
import os
import secrets
import signal
import tempfile
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest
import torch

import kernwright as kw
from kernwright.cli import main
from kernwright.cluster.session import loopback
from kernwright.expansions import CellExpansion
from kernwright.expansions.shards import ShardedCells
from kernwright.kernels.descent import Schedule

ray = pytest.importorskip("ray", reason="Ray is not installed: pip install '.[ray]'")

ROWS = 4_000
CELLS = {"alpha": 0.02, "solver": kw.solvers.Cells(128)}


def generated(n, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"id": np.arange(n), "a": rng.normal(size=n), "b": rng.normal(size=n)})
    table["kind"] = rng.choice(["p", "q"], n)
    table["y"] = np.sin(2 * table.a) + table.b * (table.kind == "p") + 0.1 * rng.normal(size=n)
    return table


def write(table, folder, cuts):
    for k, (start, stop) in enumerate(zip([0, *cuts], [*cuts, len(table)], strict=True)):
        table[start:stop].to_parquet(folder / f"part-{k}.parquet", row_group_size=700)
    return str(folder / "*.parquet")


def regressor(kind=kw.kernels.RBF, **settings):
    return kw.KernelRegressor(kernel=kind(length_scale=1.0), ignore="id", **settings)


def rmse(model, table):
    return float(np.sqrt(np.mean((model.predict(table) - table.y) ** 2)))


@pytest.fixture(scope="module")
def cluster():
    from ray.cluster_utils import Cluster

    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))  # Or Ray would leave one in the home folder.
        # Several parts, and more regions than a row probes, from a small table.
        patch.setattr("kernwright.cluster.table._FEWEST_ROWS", 1_400)
        patch.setattr("kernwright.cluster.cells._REGION_CELLS", 7)
        patch.setattr("kernwright.cluster.rows._SAMPLE_ROWS", 1_500)
        patch.setattr("kernwright.cluster.table._READ_BYTES", (40_000, 40_000))
        options = stack.enter_context(loopback())
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True))
        patch.setenv("RAY_TMPDIR", folder)
        nodes = Cluster()
        stack.callback(nodes.shutdown)
        # Objects of every size stay on their nodes, as those of a large table do.
        nodes.add_node(_system_config={"max_direct_call_object_size": 1_000}, no_monitor=True, **options)
        nodes.add_node(**options)
        stack.enter_context(kw.cluster.connect(nodes.address))
        yield nodes


@pytest.fixture(scope="module")
def table():
    return generated(ROWS, 0)


@pytest.fixture(scope="module")
def unseen():
    # The few rows past the edge of the training rows would decide every comparison.
    return generated(1_000, 1).query("abs(a) < 2.5 and abs(b) < 2.5")


@pytest.fixture(scope="module")
def parts(cluster, table, tmp_path_factory):
    return write(table, tmp_path_factory.mktemp("parts"), [500, 2_900])


@pytest.fixture(scope="module")
def read(parts):
    """The parts, read once."""
    from kernwright.cluster.table import Table

    return Table.read(parts)


@pytest.fixture(scope="module")
def fitted(read):
    return regressor(**CELLS).fit_dataset(read, "y")


@pytest.fixture(scope="module")
def sharded(read):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("kernwright.cluster.datasets._HELD_BYTES", 0)
        return regressor(**CELLS).fit_dataset(read, "y")


def expansion_of(model):
    return model.model_.machines[0].solution.expansion


def test_the_cluster_is_two_nodes_on_loopback_without_a_dashboard(cluster):
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"] * 2
    assert "dashboard" not in cluster.head_node.all_processes


def test_cells_are_as_accurate_as_on_one_machine(fitted, table, unseen):
    alone = regressor(**CELLS).fit(table.drop(columns="y"), table.y)
    assert rmse(fitted, unseen) == pytest.approx(rmse(alone, unseen), rel=0.03)
    assert fitted.ledger_.loc["fused", "error"] == pytest.approx(rmse(fitted, unseen), rel=0.3)
    assert fitted.ledger_.loc["rbf", "solver"] == "cells"
    assert "Query scores come from 800 of the 4,000 rows, held out in one fold." in fitted.notes_


def test_each_cell_is_an_exact_solve_on_its_rows(fitted, table):
    cells, training = expansion_of(fitted), fitted.model_.training
    assert isinstance(cells, CellExpansion)
    np.testing.assert_array_equal(training.data.y[:, 0], table.y[training.labels])
    assert sorted(training.labels) == list(range(ROWS)) == cells.members.unique().tolist()
    for start, stop in zip(cells.bounds[:-1], cells.bounds[1:], strict=True):
        rows = training.data.take(cells.members[start:stop])
        z = cells.kernel.embed_all(rows.x)
        system = cells.kernel.block(z, z) + 0.02 * torch.eye(len(z))
        np.testing.assert_allclose(system @ cells.dual_coef[start:stop], rows.y - table.y.mean(), atol=2e-3)


def test_a_small_model_names_the_rows_behind_a_prediction(fitted, unseen):
    found = fitted.explain(unseen[:3])
    np.testing.assert_allclose(found.base + np.ravel(found.contributions.sum(1)), fitted.predict(unseen[:3]))


@pytest.mark.parametrize("solver", [kw.solvers.Cells(128), kw.solvers.Nystrom(40)], ids=repr)
def test_no_query_label_reaches_the_predictions_that_score_it(cluster, table, fitted, solver):
    from kernwright.cluster.table import Table

    query = np.isfinite(fitted.oof_prediction_)
    shop = np.random.default_rng(0).integers(40, size=ROWS).astype(str)  # Many levels, so means are used.
    table = table.assign(shop=np.char.add("s", shop), shifted=table.y + 5 * query)
    read = Table.read(ray.data.from_pandas(table))
    plain, shifted = (
        regressor(alpha=0.02, solver=solver).set_params(ignore=["id", other]).fit_dataset(read, target)
        for target, other in (("y", "shifted"), ("shifted", "y"))
    )
    assert plain.model_.encoder.features
    assert shifted.ledger_.loc["fused", "error"] == pytest.approx(5, abs=0.15)
    if plain.model_.training is not None:
        np.testing.assert_allclose(shifted.oof_prediction_, plain.oof_prediction_, atol=1e-4)


def test_a_killed_worker_and_other_files_change_nothing(fitted, table, unseen, tmp_path):
    driver, marker = os.getpid(), tmp_path / "killed"

    class Fatal(kw.kernels.RBF):
        def embed(self, x):
            if os.getpid() != driver and not marker.exists():
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return super().embed(x)

    again = regressor(Fatal, **CELLS).fit_dataset(write(table, tmp_path, [1_999]), "y")
    assert marker.exists()
    np.testing.assert_array_equal(again.predict(unseen), fitted.predict(unseen))
    pd.testing.assert_frame_equal(again.ledger_, fitted.ledger_, check_exact=True)


def test_nystrom_sums_give_the_weighted_solve_on_every_usable_row(cluster, table):
    table = table.assign(w=np.random.default_rng(0).integers(8, size=ROWS), y=table.y.mask(table.id < 1_400))
    model = regressor(alpha=0.02, solver=kw.solvers.Nystrom(20))
    found = expansion_of(model.fit_dataset(ray.data.from_pandas(table), "y", weight="w"))
    rows = table.dropna()
    block = found.kernel.block(found.kernel.embed_all(model.model_.encode(rows)), found.embedded).numpy()
    weight, mean = rows.w.to_numpy()[:, None], np.average(rows.y, weights=rows.w)
    system = block.T @ (weight * block) + 0.02 * found.kernel.block(found.embedded, found.embedded).numpy()
    coef = np.linalg.solve(system, (weight * block).T @ (rows.y - mean))
    np.testing.assert_allclose(model.predict(rows), mean + block @ coef, atol=1e-6)
    assert model.model_.provenance["rows"] == (rows.w > 0).sum()


def test_centers_learn_from_rows_outside_the_sample(read, unseen):
    solver = kw.solvers.Centers(24, learning_rate=0.1, max_epochs=1)  # Six steps on the sample.
    model = regressor(solver=solver).fit_dataset(read, "y")
    assert rmse(model, unseen) < 0.25 * unseen.y.std()
    assert model.ledger_.loc["fused", "error"] == pytest.approx(rmse(model, generated(4_000, 2)), rel=0.25)


def test_without_a_refit_the_scored_cells_ship(read, table):
    model = regressor(refit=False, **CELLS).fit_dataset(read, "y")
    query = np.isfinite(model.oof_prediction_)
    np.testing.assert_allclose(model.predict(table[query]), model.oof_prediction_[query], atol=1e-9)


def test_a_sharded_model_is_the_same_function(sharded, fitted, unseen):
    assert isinstance(expansion_of(sharded), ShardedCells) and sharded.model_.training is None
    np.testing.assert_allclose(sharded.predict(unseen), fitted.predict(unseen), atol=1e-9)
    low, high = sharded.predict_interval(unseen, 0.9).T
    assert np.mean((low <= unseen.y) & (unseen.y <= high)) == pytest.approx(0.9, abs=0.05)


def test_a_sharded_model_is_saved_beside_its_cells(sharded, fitted, unseen, tmp_path):
    sharded.save(path := tmp_path / "m.kw")
    files = sorted((tmp_path / "m.kw.cells").iterdir())
    assert len(files) == len(expansion_of(sharded).digests) > 8
    loaded = kw.load(path)
    assert expansion_of(loaded)._recent.cache_info().currsize <= 3  # One row's cells, to check the model.
    np.testing.assert_array_equal(loaded.predict(unseen), sharded.predict(unseen))
    loaded.save(path)
    assert sorted((tmp_path / "m.kw.cells").iterdir()) == files

    files[0].write_bytes(files[0].read_bytes()[:-1])
    with pytest.raises(kw.InputError, match="do not match its checksum"):
        kw.load(path).predict(unseen)
    files[0].unlink()
    with pytest.raises(kw.InputError, match=r"1 of its \d+ files of cells are missing from .*m.kw.cells"):
        kw.load(path)
    fitted.save(path)
    assert list(tmp_path.iterdir()) == [path]


def test_a_sharded_model_is_refused_for_export_by_its_size(sharded, tmp_path):
    pytest.importorskip("onnxruntime", reason="ONNX is not installed: pip install '.[onnx]'")
    with pytest.raises(kw.InputError, match="sharded on disk"):
        sharded.export_onnx(tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_a_sharded_model_predicts_on_the_cluster_in_order(sharded, read, table):
    found = sharded.predict_dataset(read, keep="id").to_pandas()
    assert list(found.columns) == ["id", "prediction"] and found.id.tolist() == list(range(ROWS))
    np.testing.assert_allclose(found.prediction, sharded.predict(table), atol=1e-9)


def test_the_command_line_fits_and_predicts_classes(cluster, table, unseen, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("kernwright.cli.cluster._BATCH_ROWS", 1_500)
    labels = (
        pd.Series(np.where(table.y > 0, "up", "down")).mask(table.id == 3_999, "=odd").mask(table.id == 0)
    )
    files, model, out = (
        write(table.assign(y=labels), tmp_path, [2_000]),
        tmp_path / "m.kw",
        tmp_path / "p.csv",
    )
    fit = ["fit", files, "--target", "Y", "--ignore", "id", "--kernel", "rbf", "--solver", "nystrom"]
    monkeypatch.setattr(kw.solvers.Nystrom.__init__, "__defaults__", (40,))
    monkeypatch.setattr("kernwright.fit.members.schedule_for", lambda data: Schedule(steps=10, batch=128))
    assert main([*fit, "--ray", "auto", "--out", str(model), "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["rows"], summary["skipped"], summary["classes"]) == (3_999, 1, ["=odd", "down", "up"])
    assert np.mean(kw.load(model).predict(unseen) == np.where(unseen.y > 0, "up", "down")) > 0.9

    assert main(["predict", str(model), files, "--keep", "id", "--ray", "auto", "--out", str(out)]) == 0
    found = pd.read_csv(out)
    assert found.id.tolist() == list(range(ROWS))
    assert found.prediction.tolist() == kw.load(model).predict(table).tolist()
    np.testing.assert_allclose(found.iloc[:, 2:], kw.load(model).predict_proba(table), atol=1e-9)


def test_a_workers_complaint_names_the_row(cluster, fitted, table):
    broken = ray.data.from_pandas(table.assign(a=table.a.mask(table.id == 1_400, np.inf)))
    with pytest.raises(
        kw.InputError, match=r"row 1 is row 1,334: Column 'a' holds infinity, first in row 68"
    ):
        fitted.predict_dataset(broken)


def test_bad_columns_are_refused(read, fitted):
    with pytest.raises(kw.InputError, match="no column 'z' for target"):
        regressor().fit_dataset(read, "z")
    with pytest.raises(kw.InputError, match="cannot also be the weight"):
        regressor().fit_dataset(read, "y", weight="y")
    with pytest.raises(kw.InputError, match="must hold finite numbers"):
        regressor().fit_dataset(read, "kind")


def test_a_lost_node_changes_nothing(cluster, read, fitted, unseen, caplog):
    """Last, since it leaves one node. That node's share of the solved cells must be computed again."""

    def stop_a_node(record):
        if record.getMessage() == "Collecting the model":
            cluster.remove_node(next(iter(cluster.worker_nodes)))
        return True

    with caplog.at_level(logging.INFO, "kernwright"):
        caplog.handler.addFilter(stop_a_node)
        again = regressor(**CELLS).fit_dataset(read, "y")
        caplog.handler.removeFilter(stop_a_node)
    assert not cluster.worker_nodes
    np.testing.assert_array_equal(again.predict(unseen), fitted.predict(unseen))
