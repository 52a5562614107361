"""The pages on a phone and in print."""

import numpy as np
import pandas as pd
import pytest

import kernwright as kw

pytestmark = pytest.mark.filterwarnings("ignore::kernwright.errors.KernwrightWarning")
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


@pytest.fixture
def phone(visit):
    """Opens a file at 390 pixels, and evaluates each expression in it."""

    def measure(path, *expressions):
        page = visit(path, viewport={"width": 390, "height": 800})
        page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
        return [page.evaluate(expression) for expression in expressions]

    return measure


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    """Reports on 30 columns, of a huge amount and of ten classes, and the playground."""
    folder, x = tmp_path_factory.mktemp("layout"), np.random.default_rng(0).normal(size=(150, 30))
    X, options = pd.DataFrame(x).add_prefix("a long name "), {"kernel": "linear", "alpha": 1.0, "cv": 2}
    classes = [f"the class called {k}" for k in x[:, 0].argsort().argsort() // 15]
    return {
        "amount": kw.KernelRegressor(**options).fit(X, 1e11 * x[:, 0] ** 3).report(folder / "amount.html"),
        "classes": kw.KernelClassifier(**options).fit(X, classes).report(folder / "classes.html"),
        "playground": kw.playground(folder / "playground.html"),
    }


@pytest.mark.parametrize(("name", "error"), [("amount", "Query RMSE"), ("classes", "Query log loss")])
def test_a_phone_cuts_nothing_without_a_cue(phone, pages, name, error):
    width, cut, spilled, headings = phone(
        pages[name], "document.documentElement.scrollWidth", CUT, SPILLED, HEADINGS
    )
    assert width <= 390 and not spilled and error in headings
    assert cut and all("Scroll sideways" in cue for cue in cut)


def test_on_a_phone_each_slider_stands_over_its_chart(phone, pages):
    [gaps] = phone(pages["playground"], GAPS)
    assert len(gaps) == 3 and all(0 < gap < 150 for gap in gaps)


def test_print_unfolds_a_long_table_of_columns(visit, pages):
    page = visit(pages["amount"])
    last = page.locator('[data-test="columns"] tr').last
    assert not last.is_visible()
    page.emulate_media(media="print")
    assert last.is_visible()
