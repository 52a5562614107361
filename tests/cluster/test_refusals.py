"""What is refused before any cluster is needed."""

import pandas as pd
import pytest

import kernwright as kw
from kernwright.cli import main

ray = pytest.importorskip("ray", reason="Ray is not installed: pip install '.[ray]'")


@pytest.fixture(autouse=True)
def no_cluster(monkeypatch):
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("A cluster was started."))


@pytest.fixture
def part(tmp_path):
    pd.DataFrame({"a": [1, 2], "y": [3, 4]}).to_parquet(tmp_path / "0.parquet")
    return tmp_path / "0.parquet"


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"cv": 5}, "cv=5"),
        ({"time": "a"}, "time='a'"),
        ({"loss": "poisson"}, "loss='poisson'"),
        ({"monotone": {"a": 1}}, "monotone="),
        ({"keep_rows": False}, "keep_rows=False"),
        ({"fusion": "kernels"}, "fusion='kernels'"),
        ({"solver": "cholesky"}, "the cholesky solver"),
        ({"kernel": ["metric", "leaf"]}, "the leaf kernel"),
    ],
)
def test_an_unsupported_setting_is_named(part, settings, named):
    with pytest.raises(kw.InputError, match=f"A cluster does not support {named}"):
        kw.KernelRegressor(**settings).fit_dataset(part, "y")


def test_survival_is_refused(part):
    with pytest.raises(kw.InputError, match="cannot fit survival"):
        kw.KernelSurvival().fit_dataset(part, ["a", "y"])


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (pd.DataFrame({"b": [1], "y": [1]}), "differ in their columns: only one has 'a'"),
        (pd.DataFrame({"a": ["one"], "y": [1]}), "differ in their types"),
        (pd.DataFrame({"y": [1], "a": [0.5]}), "No cluster is connected"),
        (None, "1.parquet is not one"),
    ],
)
def test_files_must_agree(part, other, message):
    second = part.with_name("1.parquet")
    second.write_text("a,y\n1,2\n") if other is None else other.to_parquet(second)
    with pytest.raises(kw.InputError, match=message):
        kw.KernelRegressor().fit_dataset(part.parent, "y")


def test_a_source_must_be_files_or_a_dataset(tmp_path):
    with pytest.raises(kw.InputError, match="No file matches"):
        kw.KernelRegressor().fit_dataset(tmp_path / "*.parquet", "y")
    with pytest.raises(kw.InputError, match="not a DataFrame"):
        kw.KernelRegressor().fit_dataset(pd.DataFrame({"y": [1]}), "y")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--group", "a"], "--group is not supported with --ray"),
        (["--no-rows"], "--no-rows is not supported with --ray"),
        (["--solver", "cg"], "does not support the cg solver"),
        (["--out", "{part}"], "is an input of this command"),
    ],
)
def test_the_command_line_refuses_before_it_starts_a_cluster(part, capsys, options, message):
    options = [option.format(part=part) for option in options]
    assert main(["fit", str(part.parent / "*.parquet"), "--target", "y", "--ray", "local", *options]) == 2
    assert message in capsys.readouterr().err


def test_local_starts_ray_on_loopback_and_stops_it(monkeypatch):
    from ray._private import node, services

    seen = {}

    def init(address, **options):
        seen.update(options, address=address, ip=services.get_node_ip_address())
        seen["dashboard"] = node.Node.start_api_server

    monkeypatch.setattr(
        services, "node_ip_address_from_perspective", lambda _: pytest.fail("It asked outside.")
    )
    monkeypatch.setattr(ray, "init", init)
    monkeypatch.setattr(ray, "shutdown", lambda: seen.update(stopped=True))
    with pytest.raises(KeyboardInterrupt), kw.cluster.connect("local", n_jobs=3):
        raise KeyboardInterrupt
    assert (seen["address"], seen["ip"], seen["num_cpus"], seen["stopped"]) == ("local", "127.0.0.1", 3, True)
    assert seen["include_dashboard"] is False and seen["dashboard"] is not node.Node.start_api_server


def test_a_missing_extra_is_named(part, monkeypatch):
    monkeypatch.setattr("kernwright.cluster.session.find_spec", lambda name: None)
    with pytest.raises(kw.InputError, match=r"pip install 'kernwright\[ray\]'"):
        kw.KernelRegressor().fit_dataset(part, "y")
