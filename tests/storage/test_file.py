"""The model file: it gives back the model, and anything else is refused by name."""

import copy
import json
import pickle
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file

import kernwright as kw
from kernwright.model.file.format import FORMAT_VERSION, checksum

pytestmark = pytest.mark.filterwarnings("ignore:The table has dates")


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "size": np.where(rng.random(80) < 0.1, np.nan, rng.normal(size=80)),
            "colour": rng.choice(["red", "green", "blue"], 80),
            "day": pd.date_range("2024", periods=80),
        },
        index=[f"house {row}" for row in range(80)],
    )
    return X, (X["size"].fillna(0) + (X["colour"] == "red") + rng.normal(0, 0.3, 80)).rename("price")


@pytest.fixture(scope="module")
def saved(table, tmp_path_factory):
    """A default classifier, so that the file holds every default kind of machine."""
    X, y = table
    model = kw.KernelClassifier(cv=[(np.arange(60), np.arange(60, 80))]).fit(
        X, np.where(y > 0.3, "dear", "cheap")
    )
    path = tmp_path_factory.mktemp("storage") / "model.kw"
    model.save(path)
    return model, path


def rewrite(source, path, change, version=FORMAT_VERSION):
    """Copy a model file with a change to its document or arrays, and with a checksum that matches."""
    arrays = load_file(source)
    document = json.loads(arrays.pop("model.json").tobytes())
    change(document, arrays)
    arrays["model.json"] = np.frombuffer(json.dumps(document).encode(), np.uint8)
    save_file(arrays, path, {"kernwright": f"version {version} sha256 {checksum(arrays)}"})
    return path


def test_a_loaded_model_is_the_saved_one(saved, table, tmp_path):
    model, path = saved
    loaded = kw.load(path)
    np.testing.assert_array_equal(loaded.predict_proba(table[0]), model.predict_proba(table[0]))
    assert loaded.classes_.tolist() == ["cheap", "dear"]
    pd.testing.assert_frame_equal(loaded.ledger_, model.ledger_)
    pd.testing.assert_frame_equal(loaded.columns_, model.columns_)
    loaded.save(tmp_path / "again.kw")
    assert (tmp_path / "again.kw").read_bytes() == path.read_bytes()


def test_settings_versions_and_the_data_hash_are_kept(table, tmp_path):
    X, y = table
    settings = {
        "kernel": kw.kernels.RBF(),
        "ignore": X.columns[2:],
        "alpha": 0.25,
        "random_state": 7,
        "cv": 2,
    }
    models = [kw.KernelRegressor(**settings).fit(X, target) for target in (y, y + 1)]
    models[0].save(tmp_path / "model.kw")
    loaded = kw.load(tmp_path / "model.kw")
    assert (type(loaded.kernel), loaded.ignore, loaded.alpha, loaded.random_state) == (
        kw.kernels.RBF,
        ["day"],
        0.25,
        7,
    )
    provenance = loaded.model_.provenance
    assert provenance["versions"]["numpy"] == version("numpy")
    assert [provenance["data_sha256"] == it.model_.provenance["data_sha256"] for it in models] == [
        True,
        False,
    ]


def test_a_fresh_process_predicts_without_lightgbm_and_unpickles_nothing(saved, table, tmp_path):
    model, path = saved
    table[0].to_csv(tmp_path / "new.csv", index=False)
    script = """
import sys, kernwright as kw
sys.modules["lightgbm"] = None
load, found = kw.load, []
sys.addaudithook(lambda event, what: event == "pickle.find_class" and found.append(what))
model = load(sys.argv[1])
assert not found
from kernwright.runtime.records import RECORDS
assert set(sys.argv[3:]) <= set(RECORDS), "loading does not import every module that registers a record"
print(model.predict_proba(kw.read_table(sys.argv[2]))[:, 1].tolist())
"""
    source = "".join(file.read_text("utf-8") for file in Path(kw.__file__).parent.rglob("*.py"))
    records = re.findall(r'@record\("(\w+)"\)', source)
    output = subprocess.check_output([sys.executable, "-c", script, path, tmp_path / "new.csv", *records])
    np.testing.assert_allclose(json.loads(output), model.predict_proba(table[0])[:, 1], atol=1e-5)


def test_a_truncated_file_is_refused(saved, tmp_path):
    data, path = saved[1].read_bytes(), tmp_path / "cut.kw"
    for size in [0, 7, 8, len(data) - 1, *np.random.default_rng(0).integers(len(data), size=40)]:
        path.write_bytes(data[:size])
        with pytest.raises(kw.InputError, match=r"cut\.kw is damaged"):
            kw.load(path)


def test_an_altered_byte_is_refused(saved, tmp_path):
    data, path, rng = saved[1].read_bytes(), tmp_path / "altered.kw", np.random.default_rng(0)
    header = int.from_bytes(data[:8], "little")
    for at in [*rng.integers(len(data), size=60), *rng.integers(header, size=120), *range(60)]:
        path.write_bytes(data[:at] + bytes([data[at] ^ 1 << rng.integers(8)]) + data[at + 1 :])
        with pytest.raises(kw.InputError, match=r"altered\.kw"):
            kw.load(path)


def test_a_newer_format_is_refused(saved, tmp_path):
    path = rewrite(saved[1], tmp_path / "new.kw", lambda *_: None, FORMAT_VERSION + 1)
    with pytest.raises(kw.InputError, match=f"format version {FORMAT_VERSION + 1}, newer.*Upgrade"):
        kw.load(path)


def test_other_files_are_refused(saved, tmp_path):
    (tmp_path / "pickle").write_bytes(pickle.dumps(saved[0]))
    (tmp_path / "table").write_text("a,b\n1,2\n")
    save_file({"weights": np.zeros(3)}, tmp_path / "tensors")
    for path in tmp_path.iterdir():
        with pytest.raises(kw.InputError, match="not a kernwright model"):
            kw.load(path)
    for path in (tmp_path, tmp_path / "absent.kw"):
        with pytest.raises(kw.InputError, match="no model file"):
            kw.load(path)


@pytest.mark.parametrize("tag", ["record", "kernel", "solver", "call"])
def test_a_file_cannot_name_code(saved, tmp_path, tag):
    marker = tmp_path / "made"
    value = {tag: ["os.mkdir", {"path": str(marker)}, {}]}
    path = rewrite(saved[1], tmp_path / "named.kw", lambda document, _: document.update(model=value))
    with pytest.raises(kw.InputError, match=r"named\.kw"):
        kw.load(path)
    assert not marker.exists()


def refused_or_sound(path, X):
    """Whether a file is refused. One that opens must predict, and give its evidence."""
    try:
        model = kw.load(path)
    except kw.InputError:
        return True
    chances = model.predict_proba(X)
    assert chances.shape == (len(X), 2)
    np.testing.assert_allclose(chances.sum(1), 1)
    assert len(model.ledger_) > 1
    return False


def test_impossible_shapes_are_refused_on_opening(saved, table, tmp_path):
    def reshape(key, how):
        return lambda _, arrays: arrays.update({key: np.ascontiguousarray(how(arrays[key]))})

    changes = [
        lambda a: a[:-1],
        lambda a: a[:0],
        lambda a: a[..., :-1],
        lambda a: a[None],
        lambda a: a.ravel(),
    ]
    rng, arrays = np.random.default_rng(0), load_file(saved[1])
    keys = sorted(key for key, array in arrays.items() if key != "model.json" and array.ndim)
    refused = [
        refused_or_sound(rewrite(saved[1], tmp_path / "shape.kw", reshape(key, changes[at])), table[0])
        for key, at in zip(rng.choice(keys, 50), rng.integers(len(changes), size=50), strict=True)
    ]
    assert np.mean(refused) > 0.3
    for key in (key for key in keys if len(arrays[key]) == len(table[0]) and arrays[key].ndim == 2):
        assert refused_or_sound(rewrite(saved[1], tmp_path / "rows.kw", reshape(key, changes[0])), table[0])


def test_an_impossible_document_is_refused_on_opening(saved, table, tmp_path):
    def slots(node):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            if isinstance(node[key], dict | list):
                yield from slots(node[key])

    rng = np.random.default_rng(0)
    values = [None, -1, 10**18, "text", [], {}, {"array": "0"}, {"float": "nan"}]

    def change(document, _):
        found = list(slots(document["model"]))
        node, key = found[rng.integers(len(found))]
        node[key] = copy.deepcopy(values[rng.integers(len(values))])

    refused = [refused_or_sound(rewrite(saved[1], tmp_path / "odd.kw", change), table[0]) for _ in range(80)]
    assert np.mean(refused) > 0.5


def test_a_kernel_without_a_name_is_not_saved_as_its_parent(table, tmp_path):
    class Mine(kw.kernels.RBF):
        pass

    model = kw.KernelRegressor(kernel=Mine(), cv=2, ignore="day").fit(*table)
    with pytest.raises(kw.InputError, match="Mine cannot be saved without a name"):
        model.save(tmp_path / "mine.kw")
    assert not list(tmp_path.iterdir())
