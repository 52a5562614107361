"""The report and the audit as files, and in a real browser."""

import re

import matplotlib
import numpy as np
import pandas as pd
import pytest

import kernwright as kw
from kernwright.cli import main

RBF = kw.kernels.RBF(1.5)
PHONE = {"width": 360, "height": 700}
MARKUP = """</script><script>alert(1)</script><img src=x onerror=alert(2)>"'{{7*7}}$x^$"""


def part(page, name):
    return page.locator(f'[data-test="{name}"]')


def quick(kind=kw.KernelRegressor, **options):
    return kind(**{"kernel": RBF, "alpha": 0.1, "cv": 2} | options)


def text_of(path):
    return " ".join(
        re.sub(r"<(style|script|svg).*?</\1>|<[^>]*>", " ", path.read_text("utf-8"), flags=re.S).split()
    )


@pytest.fixture(scope="module")
def path(regressor, tmp_path_factory):
    return regressor.report(tmp_path_factory.mktemp("report") / "model.html", rows=True)


def test_picking_a_row_shows_its_witnesses(visit, path):
    page = visit(path, viewport=PHONE)
    shown = page.locator('[data-test="case"]:visible')
    part(page, "picker").select_option(index=18)
    part(page, "next").click()
    label = part(shown, "own").inner_text()
    assert (
        shown.count() == 1
        and f"Row {label}:" in part(page, "picker").locator("option").nth(19).text_content()
    )
    witnesses = part(shown, "witness").all_inner_texts()
    assert len(witnesses) == 7 and label not in witnesses
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_everything_reads_without_javascript(visit, path, regressor):
    page = visit(path, java_script_enabled=False)
    assert f"{regressor.ledger_.loc['fused', 'query']:.3f}" in part(page, "ledger").inner_text()
    assert page.locator('[data-test="case"]:visible').count() == 20
    assert "scroll sideways" in part(page, "case").first.inner_text()
    assert part(page, "agreement").locator("svg").is_visible() and not part(page, "picker").is_visible()


def test_names_and_values_stay_text(visit, tmp_path):
    generator = np.random.default_rng(0)
    X = pd.DataFrame({MARKUP: generator.normal(size=90), "<b>価格": generator.choice([MARKUP, "<!--"], 90)})
    X.index = [f"<i>{k}{MARKUP}" for k in range(90)]
    y = pd.Series(np.where(X[MARKUP] + (X["<b>価格"] == MARKUP) > 0.5, MARKUP, "</td>"), X.index, name=MARKUP)
    page = visit(quick(kw.KernelClassifier).fit(X, y).report(tmp_path / "page.html", True), viewport=PHONE)
    assert page.locator("h1").inner_text() == f"Predicting {MARKUP}"
    assert "<b>価格" in part(page, "importances").inner_text()
    assert page.locator("img, b").count() == 0 and page.locator("script").count() == 4
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_the_threshold_slider_reads_the_models_own_table(visit, table, tmp_path):
    model = quick(kw.KernelClassifier, threshold=0.333).fit(table[0], table[1] > 25)
    page, cuts = visit(model.report(tmp_path / "page.html", rows=False)), model.thresholds()
    assert f"catches {cuts.loc[0.333, 'recall']:.1%}" in part(page, "verdict").inner_text()
    assert part(page, "cut-value").inner_text() == "33.3%"
    part(page, "cut").fill(str(cuts.index.get_loc(0.1)))
    names = ["recall", "precision", "flagged", "false_alarms", "misses"]
    shown = [float(part(page, name).get_attribute("data-value")) for name in names]
    assert shown == pytest.approx(cuts.loc[0.1, names].tolist(), abs=1e-6)


def test_the_audits_slider_reads_each_path(visit, table, tmp_path):
    audit = kw.audit(*table, kernels=[RBF], capacity=["banks"])
    audit.report(tmp_path / "audit.html")
    page, facts = visit(tmp_path / "audit.html"), audit.to_dict()
    [path] = facts["paths"].values()
    for step in (0, 25):
        part(page, "alpha").fill(str(step))
        shown = [
            float(part(page, name).get_attribute("data-value")) for name in ("residual", "sure", "query")
        ]
        assert shown == pytest.approx(
            [path["residual"][step], path["sure"][step] + path["noise"], path["query"][step]]
        )
    assert part(page, "capacity").locator("tbody tr").count() == len(facts["capacity"]["banks"])


def test_the_default_page_leaves_out_every_row(regressor, path, tmp_path, capsys):
    regressor.save(tmp_path / "m.kw")
    assert main(["report", str(tmp_path / "m.kw")]) == 0
    bare, full = (tmp_path / "m.html").read_text("utf-8"), path.read_text("utf-8")
    for trace in ("house-", "one-of-a-kind", "contains rows of the data", "A row<"):
        assert trace in full and trace not in bare
    assert "contains no rows" in bare and "contains" not in capsys.readouterr().out
    assert not re.search("https?:", full)


def test_a_files_page_has_its_warnings_and_its_row_numbers(tmp_path):
    lines = [f"{'oops' if k == 3 else k},{'' if k == 1 else 900 if k == 50 else k}" for k in range(1, 61)]
    (tmp_path / "t.csv").write_text("\n".join(["x,y", *lines]))
    saved = str(tmp_path / "m.kw")
    assert (
        main(["fit", str(tmp_path / "t.csv"), "--target=y", "--kernel=linear", "--cv=2", "--out", saved]) == 0
    )
    text = text_of(kw.load(saved).report(tmp_path / "page.html", rows=True))
    assert "oops" in text and "Skipped 1 row without a target" in text and "is 900 in row 50," in text
    assert re.search(r"Row 50: predicted \S+, actual 900", text)


def test_the_report_never_replaces_its_model(regressor, tmp_path):
    regressor.save(saved := tmp_path / "m.html")
    assert main(["report", str(saved)]) == 2
    assert kw.load(saved).ledger_.equals(regressor.ledger_)


@pytest.mark.filterwarnings("ignore::kernwright.errors.KernwrightWarning")
def test_a_wide_table_with_long_names_stays_small(tmp_path):
    x = np.random.default_rng(0).normal(size=(50, 600))
    X = pd.DataFrame(x, columns=[f"{k} " + "&" * 6000 for k in range(600)])
    assert quick().fit(X, 3 * x[:, 0]).report(tmp_path / "wide.html", True).stat().st_size < 1_000_000


def test_the_users_plot_settings_neither_matter_nor_change(tmp_path):
    model = quick().fit(np.arange(12.0)[:, None], np.arange(12.0) ** 2)
    plain = model.report(tmp_path / "a.html").read_bytes()
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        assert model.report(tmp_path / "b.html").read_bytes() == plain
        assert matplotlib.rcParams["font.size"] == 30


@pytest.mark.filterwarnings("ignore::kernwright.errors.KernwrightWarning")
def test_warnings_dates_gaps_and_several_targets_are_shown(table, tmp_path):
    X, y = table
    X = X.assign(
        day=pd.date_range("2020-01-01", periods=len(X), tz="UTC"), leak=2 * y, noise=X["noise"].where(y > 9)
    )
    model = quick().fit(X, pd.DataFrame({"price": y, "tax": y / 10}))
    text = text_of(model.report(tmp_path / "page.html"))
    assert model.warnings_ and all(
        w[:40] in text.replace("&#39;", "'").replace("&#34;", '"') for w in model.warnings_
    )
    assert (
        re.search(r"misses price by about \S+ and tax by about", text) and "Always the average 100.0%" in text
    )
    assert "predicted price" in text and "predicted tax" in text


@pytest.mark.filterwarnings("ignore::kernwright.errors.KernwrightWarning")
def test_a_constant_target_has_a_report(table, tmp_path):
    text = text_of(quick().fit(table[0][:50], np.full(50, 7.0)).report(tmp_path / "page.html"))
    assert "missed by about 0 " in text and "No column moves" in text


def test_a_notebook_shows_the_ledger_and_no_rows(regressor):
    shown = regressor._repr_mimebundle_()["text/html"]
    assert shown == regressor._repr_html_() and f"{regressor.ledger_.loc['fused', 'query']:.3f}" in shown
    assert "house-" not in shown and "<script" not in shown
    assert "sk-top-container" in kw.KernelRegressor()._repr_html_()


def test_a_page_without_rows_has_no_slider_that_could_show_a_weight(table, tmp_path):
    weights = np.arange(1.0, len(table[1]) + 1)
    model = quick(kw.KernelClassifier).fit(table[0], table[1] > 25, sample_weight=weights)
    for rows in (True, False):
        assert ('id="cuts"' in model.report(tmp_path / "page.html", rows=rows).read_text("utf-8")) == rows
