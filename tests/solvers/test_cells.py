import pytest
import torch

from kernwright.kernels import RBF
from kernwright.solvers import Cells, auto
from kernwright.solvers.base import Shape


@pytest.fixture(scope="module")
def fitted(make_data, prepared):
    """Small cells on noise, so that neighbouring cells disagree and a jump would show."""
    data = make_data(600, columns=2)
    data.y.normal_(generator=data.generator())
    return data, Cells(24).solve(prepared(RBF(0.5), data), data, 0.1).expansion


def test_predictions_are_continuous_across_borders(fitted):
    _, expansion = fitted
    start, end = torch.tensor([[-2.0, -1.5], [2.0, 1.2]], dtype=torch.float64)

    def largest_step(points):
        path = start.lerp(end, torch.linspace(0, 1, points, dtype=torch.float64)[:, None])
        assert len(list(expansion.visits(path))) > 10
        return float(expansion(path).diff(dim=0).abs().max())

    # A jump would keep its height however finely the path is cut.
    assert largest_step(40_000) < 0.15 * largest_step(4_000)


def test_every_row_is_in_a_cell_and_its_shares_sum_to_one(fitted):
    data, expansion = fitted
    total = torch.zeros(len(data), dtype=torch.float64)
    for _, rows, share in expansion.visits(data.x):
        total.index_add_(0, rows, share)
    assert len(expansion.members.unique()) == len(data)
    torch.testing.assert_close(total, torch.ones_like(total))


def test_a_row_does_not_depend_on_its_batch(fitted):
    data, expansion = fitted
    alone = torch.cat([expansion(row[None]) for row in data.x[:10]])
    torch.testing.assert_close(alone, expansion(data.x)[:10])


def test_more_copies_of_a_row_than_a_cell_holds(make_data, prepared):
    data = make_data(400, columns=2)
    data.x[:300], data.y[:300] = 0.0, 5.0
    found = Cells(24).solve(prepared(RBF(0.5), data), data, 0.01).expansion(data.x[:1])
    assert float(found) == pytest.approx(5, abs=0.1)


def test_cells_shrink_by_small_steps_as_the_table_grows():
    shapes = [Shape(rows, 10, 1) for rows in range(13_000, 101_000, 1_000)]
    sizes = [auto.choose(RBF(), shape, 1 << 34)[0].size for shape in shapes]
    assert (sizes[0], sizes[-1]) == (2_048, 1_024)
    assert set(torch.tensor(sizes).diff().tolist()) == {0, -128}
