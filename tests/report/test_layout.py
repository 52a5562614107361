"""The pages on a phone and in print, in Chromium and, with marionette_driver installed, in Firefox."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kernwright as kw

pytestmark = pytest.mark.filterwarnings("ignore::kernwright.errors.KernwrightWarning")
OFFLINE = {"network.dns.disabled": True, "network.captive-portal-service.enabled": False}
PAINTED = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(() => done(true))))"
CUT = """[...document.querySelectorAll(".scroll")].filter((box) => box.scrollWidth > box.clientWidth + 1)
  .map((box) => getComputedStyle(box, "::before").content)"""
SPILLED = """[...document.querySelectorAll(".big")]
  .filter((number) => number.scrollWidth > number.clientWidth || number.offsetHeight > 40).length"""
HEADINGS = """[...document.querySelectorAll(".ledger thead th")]
  .filter((cell) => cell.offsetWidth && cell.getBoundingClientRect().right <= 390)
  .map((cell) => cell.textContent)"""
GAPS = """[...document.querySelectorAll(".slider")].map((slider) =>
  slider.parentElement.querySelector("svg").getBoundingClientRect().top
  - slider.getBoundingClientRect().bottom)"""


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    """Playwright cannot drive a stock Firefox, so this takes Mozilla's own driver."""
    marionette = pytest.importorskip(
        "marionette_driver.marionette", reason="marionette_driver is not installed"
    )
    if (found := shutil.which("firefox-esr") or shutil.which("firefox")) is None:
        pytest.skip("no firefox on PATH")
    log = str(tmp_path_factory.mktemp("firefox") / "log")
    driver = marionette.Marionette(
        bin=str(Path(found).resolve()), headless=True, prefs=OFFLINE, gecko_log=log
    )
    driver.start_session()
    yield driver
    driver.quit()


@pytest.fixture(params=["visit", "firefox"], ids=["chromium", "firefox"])
def phone(request, tmp_path):
    """Opens a file at 390 pixels, and evaluates each expression in it."""
    browser = request.getfixturevalue(request.param)

    def in_chromium(path, *expressions):
        page = browser(path, viewport={"width": 390, "height": 800})
        return [page.evaluate(expression) for expression in (PAINTED, *expressions)][1:]

    def in_firefox(path, *expressions):
        # Its window cannot be so narrow, but a frame can.
        (holder := tmp_path / "frame.html").write_text(f'<iframe src="{path.as_uri()}" width=390 height=600>')
        browser.navigate(holder.as_uri())
        browser.switch_to_frame(0)
        return [browser.execute_script(f"return {each}", sandbox=None) for each in (PAINTED, *expressions)][
            1:
        ]

    return in_firefox if request.param == "firefox" else in_chromium


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """Reports on 30 columns, of a huge amount and of ten classes; one on long texts; and the playground."""
    folder, x = tmp_path_factory.mktemp("layout"), np.random.default_rng(0).normal(size=(150, 30))
    X, options = pd.DataFrame(x).add_prefix("a long name "), {"kernel": "linear", "alpha": 1.0, "cv": 2}
    classes = [f"the class that is known by the long name {k}" for k in x[:, 0].argsort().argsort() // 15]
    texts = X.iloc[:, :6].map(lambda value: f"{value > 0} {'WIDE' * 12}")
    return {
        "amount": kw.KernelRegressor(**options)
        .fit(X, 1e11 * x[:, 0] ** 3)
        .report(folder / "amount.html", True),
        "classes": kw.KernelClassifier(**options).fit(X, classes).report(folder / "classes.html", True),
        "texts": kw.KernelRegressor(**options)
        .fit(texts, x[:, :6].sum(1))
        .report(folder / "texts.html", True),
        "playground": kw.playground(folder / "playground.html"),
    }


@pytest.mark.parametrize(("name", "error"), [("amount", "Query RMSE"), ("classes", "Query log loss")])
def test_a_phone_cuts_nothing_without_a_cue(phone, pages, name, error):
    width, cut, spilled, headings = phone(
        pages[name], "document.documentElement.scrollWidth", CUT, SPILLED, HEADINGS
    )
    assert width <= 390 and not spilled and {error, "Gap"} <= set(headings)
    assert cut and all("Scroll sideways" in cue for cue in cut)


def test_on_a_phone_each_slider_stands_over_its_chart(phone, pages):
    [gaps] = phone(pages["playground"], GAPS)
    assert len(gaps) == 3 and all(0 < gap < 150 for gap in gaps)


@pytest.mark.parametrize("name", ["texts", "classes"])
def test_no_table_is_wider_than_the_paper(visit, pages, name):
    page = visit(pages[name], viewport={"width": 688, "height": 1000})  # A4, less its margins.
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") <= 688


def test_class_names_are_whole(visit, pages):
    page = visit(pages["classes"])
    for name in ("confusion", "case"):
        shown = page.locator(f'[data-test="{name}"]').first.inner_text()
        assert "the class that is known by the long name" in shown and "…" not in shown


def test_print_unfolds_a_long_table_of_columns(visit, pages):
    page = visit(pages["amount"])
    last = page.locator('[data-test="columns"] tr').last
    assert not last.is_visible()
    page.emulate_media(media="print")
    assert last.is_visible()
