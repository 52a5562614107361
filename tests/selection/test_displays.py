"""Each display draws the study's own numbers."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import kernwright as kw
from kernwright.kernels import RBF
from kernwright.selection import AlphaPathDisplay, CapacityDisplay, FusionDisplay, LedgerDisplay, Study

KERNELS = {"narrow $^$": RBF(0.2), "wide": RBF(2)}
X = np.random.default_rng(0).normal(size=(80, 3))
Y = np.sin(X[:, 0]) + X[:, 2] / 5


@pytest.fixture(scope="module")
def study():
    return Study(X[:, :2], Y)


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.draw_without_rendering()  # A name with dollar signs is not taken as a formula.


def heights(ax):
    return [bar.get_height() for bar in ax.patches]


def test_ledger(study, ax):
    display = LedgerDisplay.from_study(study, KERNELS, alpha=0.1, ax=ax)
    ledger = study.ledger(KERNELS, alpha=0.1)
    assert heights(display.ax_) == [*ledger["support"], *ledger["query"]]
    assert [label.get_text() for label in ax.get_xticklabels()] == list(KERNELS)


def test_an_estimators_ledger(ax):
    model = kw.KernelRegressor(kernel=RBF(2), alpha=0.1).fit(X, Y)
    assert heights(LedgerDisplay.from_estimator(model, ax=ax).ax_)[2:] == model.ledger_["query"].tolist()


def test_alpha_path(study, ax):
    path = AlphaPathDisplay.from_study(study, RBF(2), noise=0.5, ax=ax).path
    lines = {line.get_label(): line.get_ydata() for line in ax.lines}
    np.testing.assert_array_equal(lines["SURE + σ²"], path.table["sure"] + 0.5)
    np.testing.assert_array_equal(lines["query rows"], path.table["query"])


def test_fusion(study, ax):
    fusions = FusionDisplay.from_study(study, KERNELS, ax=ax).fusions
    assert heights(ax) == [*fusions["sure"].weights, *fusions["query"].weights]
    assert f"{fusions['query'].test_error:.3g}" in ax.get_legend().get_texts()[1].get_text()


def test_capacity(study, ax):
    capacity = CapacityDisplay.from_study(study, KERNELS, alpha=0.1, ax=ax).capacity
    np.testing.assert_allclose(ax.lines[1].get_ydata() - ax.lines[0].get_ydata(), capacity["gap"])
