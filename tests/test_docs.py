"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from kernwright.kernels.base import KERNELS
from kernwright.solvers.base import SOLVERS

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
# These need a table of the reader's own, a cluster or a GPU.
FRAGMENTS = {"cluster", "deploying", "gpu", "report", "serving"}


def write_customers():
    """A small stand-in for the tutorial's file, with the same faults."""
    rng, n = np.random.default_rng(0), 300
    contract, tenure = rng.choice(["Month-to-month", "One year", "Two year"], n), rng.integers(0, 72, n)
    monthly = rng.uniform(20, 110, n).round(2)
    left = rng.random(n) < np.where(contract == "Month-to-month", 0.8, 0.1) * (1 - tenure / 100)
    columns = {"customerID": [f"{k:04}-AB" for k in range(n)], "tenure": tenure, "Contract": contract}
    columns |= {"MonthlyCharges": monthly, "TotalCharges": np.where(tenure, (tenure * monthly).round(), " ")}
    pd.DataFrame(columns | {"Churn": np.where(left, "Yes", "No")}).to_csv(
        "Telco-Customer-Churn.csv", index=False
    )


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if examples(page) and page.stem not in FRAGMENTS],
    ids=lambda page: page.stem,
)
def test_a_pages_examples_run_in_turn(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_customers()
    names = {"__name__": "example"}
    with patch.dict(KERNELS), patch.dict(SOLVERS):
        exec("\n".join(examples(page)), names)
    assert "kw" in names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_a_page_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
