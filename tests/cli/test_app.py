"""Help, the demo, and what a mistake gets."""

import subprocess
import sys

import pytest

import kernwright as kw


def test_help_imports_nothing_heavy():
    script = """
import sys
from kernwright.cli.app import app
from kernwright.cli.app import main
for name in [[], *([entry.name or entry.callback.__name__] for entry in app.registered_commands)]:
    assert main([*name, "--help"]) == 0
assert not {"torch", "pandas", "sklearn"} & set(sys.modules)
"""
    assert b"--target" in subprocess.check_output([sys.executable, "-c", script])


def test_the_version(command):
    assert command("--version").out == f"kernwright {kw.__version__}\n"


def test_the_demo_fits_predicts_and_writes_a_report(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = command("demo")
    assert result.status == 0, result.err
    assert "Ledger" in result.out and "fused" in result.out
    # Guessing the mean misses by 72 on these patients.
    assert float(result.out.split("the error (RMSE) is ")[1].split(".\n")[0]) < 63
    assert "progression" in (tmp_path / "kernwright-demo.html").read_text(encoding="utf-8")


FIT = "fit train.csv --ignore tier --target price"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fot", "No such command 'fot'"),
        ("fit train.csv", "--target"),
        *((f"{name} train.csv --target rooms", "--task") for name in ("fit", "audit", "compare")),
        ("fit nowhere.csv --target price", "Cannot read nowhere.csv"),
        ("fit train.csv --target prize", "Did you mean 'price'?"),
        ("fit train.csv --target ref", "too many for classes"),
        ("fit train.csv --target town --task regression", "'town' should hold a number, but has"),
        ("fit train.csv --target tier --loss poisson --task classification", "--loss is for regression"),
        ("fit train.csv --target town,tier --task classification", "one --target"),
        ("fit train.csv --target tier --ignore price --threshold 2", "threshold must lie between 0 and 1"),
        ("fit train.csv --target tier --ignore price --positive mid", "one of ('high', 'low')"),
        ("fit train.csv --target town --positive Bern", "needs two classes"),
        (f"{FIT} --no-rows --oof-prediction oof.csv", "leave --no-rows out"),
        (f"{FIT} --sed 1", "--seed"),
        (f"{FIT} --ignore twon", "Did you mean 'town'?"),
        (f"{FIT} --ignore price", "cannot also be given to --ignore"),
        (f"{FIT} --weight town", "'town' should hold a number"),
        (f"{FIT} --time town", "must hold dates or numbers"),
        (f"{FIT} --gap 3", "needs a time column"),
        (f"{FIT} --kernel rfb", "'rfb'"),
        (f"{FIT} --solver quick", "'quick'"),
        (f"{FIT} --loss poison", "'poison'"),
        (f"{FIT} --quantile 0.9", "needs --loss quantile"),
        (f"{FIT} --exposure rooms", "exposure needs a loss"),
        (f"{FIT} --monotone area", "COL=1"),
        (f"{FIT} --monotone town=1", "'town' is not used as one"),
        (f"{FIT} --special-values area=none", "COL=CODE"),
        (f"{FIT} --event rooms", "'rooms' needs 0 or 1"),
        (f"{FIT} --max-memory lots", "'lots'"),
        (f"{FIT} --n-jobs 0", "n_jobs"),
        (f"{FIT} --decimal ;", "decimal mark"),
        (f"{FIT} --sheet 2", "not a workbook"),
        (f"{FIT} --out nowhere/m.kw", "does not exist"),
        (f"{FIT} --out m.kw --report ./m.kw", "two outputs"),
        (f"{FIT} --eval-set nowhere.csv", "Cannot read nowhere.csv"),
        ("export price.kw", "(compress, or export --compress), or pass rows=True (--rows)"),
        ("predict nowhere.kw new.csv", "no model file at nowhere.kw"),
        ("predict train.csv new.csv", "not a kernwright model"),
        ("predict price.kw new.csv --keep rf", "Did you mean 'ref'?"),
        ("predict price.kw new.csv --interval 90", "--interval must be above 0 and below 1"),
        ("predict price.kw new.csv --quantiles 0.5,2", "above 0 and below 1"),
        ("predict price.kw new.csv --rate 0.1", "needs --abstain"),
        ("predict price.kw new.csv --times 3", "for a survival model"),
        ("evaluate price.kw new.csv --target cost", "no column 'cost'"),
        ("evaluate tier.kw new.csv --target town", "one of the model's classes ('high', 'low')"),
        ("evaluate price.kw new.csv --by twon", "Did you mean 'town'?"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(command, homes, monkeypatch, line, message):
    monkeypatch.chdir(homes)
    assert message in command(*line.split()).refusal()
