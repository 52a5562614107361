"""The playground, driven as a person would, against the same fits in Python."""

import json

import numpy as np
import pytest

import kernwright as kw
from kernwright.cli import main


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("playground") / "playground.html"
    assert main(["playground", "--out", str(path)]) == 0
    return path


def part(page, name):
    return page.locator(f'[data-test="{name}"]')


def value(page, name):
    return float(part(page, name).get_attribute("data-value"))


def setup_of(page):
    return json.loads(page.locator("#setup").text_content())


def rest(page):
    page.wait_for_selector('[data-test="fits"][data-state="resting"]')


def test_a_dragged_point_is_solved_as_the_library_solves_it(visit, path):
    page = visit(path)
    setup, point = setup_of(page)["fits"], part(page, "point").nth(10)
    point.hover()
    box = point.bounding_box()
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] - 120, steps=3)
    page.mouse.up()
    part(page, "point").nth(3).press("ArrowDown")
    solve = json.loads(part(page, "fits").get_attribute("data-solve"))
    moved = np.array(solve["y"]) - setup["y"]
    assert np.flatnonzero(moved).tolist() == [3, 10] and moved[10] > 1 and moved[3] < 0

    kernel = kw.kernels.Yat(eps=setup["eps"], bias=setup["bias"])
    model = kw.KernelRegressor(kernel=kernel, alpha=setup["alpha"], scale=False, cv=2)
    model.fit(np.c_[solve["x"]], solve["y"])
    np.testing.assert_allclose(solve["curve"], model.predict(np.c_[solve["grid"]]), atol=1e-4)


def test_descent_nears_the_solve_only_with_enough_centers(visit, path):
    page = visit(path)
    rest(page)
    assert value(page, "disagreement") < 0.1
    part(page, "centers").fill("2")
    rest(page)
    assert value(page, "disagreement") > 0.2
    misses = [value(page, "descent-miss")]
    for centers in "34":
        part(page, "centers").fill(centers)
        rest(page)
        misses.append(value(page, "descent-miss"))
    assert (np.diff(misses) < -0.05).all()


def test_the_ridge_slider_shows_the_smoothers_own_figures(visit, path):
    page = visit(path)
    setup = setup_of(page)["ridge"]
    x, signal, variance = np.array(setup["x"]), np.array(setup["signal"]), setup["sigma"] ** 2
    y = signal + setup["sigma"] * np.array(setup["noise"])
    gram = np.exp(-0.5 * ((x[:, None] - x) / setup["lengthscale"]) ** 2)

    def expected(step):
        smoother = gram @ np.linalg.inv(gram + setup["alphas"][step] * np.eye(len(x)))
        residual, freedom = np.mean((y - smoother @ y) ** 2), np.trace(smoother)
        sure = residual + 2 * variance * freedom / len(x) - variance
        return {
            "residual": residual,
            "freedom": freedom,
            "sure": sure,
            "risk": np.mean((smoother @ y - signal) ** 2),
        }

    for step in (0, 30, 48):
        part(page, "alpha").fill(str(step))
        assert {name: value(page, name) for name in expected(step)} == pytest.approx(expected(step), rel=1e-6)
    part(page, "best").click()
    best = min(range(49), key=lambda step: expected(step)["sure"])
    assert value(page, "alpha-value") == setup["alphas"][best]
    assert expected(0)["residual"] < expected(best)["residual"] and expected(0)["risk"] > value(page, "risk")
    assert value(page, "sure") == pytest.approx(value(page, "risk"), abs=0.01)
    part(page, "redraw").click()
    assert value(page, "residual") != pytest.approx(expected(best)["residual"])


def test_the_row_slider_solves_in_the_page_and_projects_past_the_wall(visit, path):
    page = visit(path)
    exact = setup_of(page)["timings"]["exact"]
    part(page, "rows").fill("7")
    page.wait_for_selector('[data-test="browser-time"]:not([data-value=""])')
    assert value(page, "rows-value") == 500 and value(page, "browser-time") > 0
    assert value(page, "our-time") == pytest.approx(exact["seconds"][exact["rows"].index(500)])
    part(page, "rows").fill("40")
    assert part(page, "gram-size").text_content() == "8 TB"
    assert "projected" in part(page, "our-time").text_content()
    assert "not tried" in part(page, "browser-time").text_content()


def test_a_missing_folder_is_refused(tmp_path):
    with pytest.raises(kw.InputError, match="does not exist"):
        kw.playground(tmp_path / "absent" / "page.html")
