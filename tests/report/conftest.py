"""A real browser for the pages, and one fitted model to report on."""

import shutil

import numpy as np
import pandas as pd
import pytest

import kernwright as kw

_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    found = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if found is None:
        pytest.skip("no chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=found, args=_FLAGS)


@pytest.fixture
def visit(browser):
    """Opens a file. The test fails if the page logs an error, opens a dialog or asks for anything else."""
    faults, pages = [], []

    def open_page(path, **options):
        page = browser.new_page(offline=True, **options)
        page.set_default_timeout(180_000)
        page.on(
            "console", lambda message: message.type in ("error", "warning") and faults.append(message.text)
        )
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))
        page.goto(path.as_uri())
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert faults == []


@pytest.fixture(scope="session")
def table():
    """A price that follows `size` and `town`, is noisy in the town "fen", and ignores `noise`."""
    generator, n = np.random.default_rng(0), 300
    X = pd.DataFrame(
        {
            "size": generator.uniform(0, 10, n),
            "town": generator.choice(["ash", "elm", "fen"], n),
            "noise": generator.normal(size=n),
        },
        index=[f"house-{k}" for k in range(n)],
    )
    X.loc["house-7", "town"] = "one-of-a-kind"
    spread = np.where(X["town"] == "fen", 4.0, 0.5)
    return X, (3 * X["size"] + 8 * (X["town"] == "elm") + spread * generator.normal(size=n)).rename("price")


@pytest.fixture(scope="session")
def regressor(table):
    return kw.KernelRegressor(cv=2).fit(*table)
