"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path
from unittest.mock import patch

import pytest

import kernwright.estimators  # noqa: F401 (it fills the registries that each page must leave as they were)
from kernwright.kernels.base import KERNELS
from kernwright.losses.base import LOSSES
from kernwright.runtime.records import RECORDS
from kernwright.solvers.base import SOLVERS

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
# These need a model of the reader's own, or a cluster.
FRAGMENTS = {"cluster", "deploying", "serving"}


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if examples(page) and page.stem not in FRAGMENTS],
    ids=lambda page: page.stem,
)
def test_a_pages_examples_run_in_turn(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    with patch.dict(KERNELS), patch.dict(SOLVERS), patch.dict(LOSSES), patch.dict(RECORDS):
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
