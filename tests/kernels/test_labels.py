"""A kernel knows which labels built it."""

from dataclasses import replace

import pytest
import torch

from kernwright.data.columns.kinds import Feature
from kernwright.kernels import ARD, RBF, Columns, Data, Kernel, Leaf, Linear
from kernwright.kernels.labels import fingerprints, overlaps, prepare_and_record, saw_labels


class Peeking(Kernel):
    def prepare(self, data):
        self.level_ = data.sample(10).mean()


@pytest.mark.parametrize(
    ("kernel", "supervised"),
    [
        (RBF(2), False),
        (Linear() + Columns(RBF(1), "a"), False),
        (RBF(), True),
        (ARD(), True),
        (Leaf(5), True),
        (Linear() * Columns(Leaf(5), "a"), True),
        (Peeking(), True),
    ],
    ids=repr,
)
def test_only_the_labels_that_built_it_count(kernel, supervised, mixed_rows):
    support, query = mixed_rows.take(slice(60)), mixed_rows.take(slice(60, None))
    prepare_and_record(kernel, support)
    assert saw_labels(kernel, support) == supervised
    assert saw_labels(kernel, support.take(torch.arange(40, 15, -1))) == supervised
    assert not saw_labels(kernel, query)
    assert not saw_labels(kernel, replace(support, y=support.y + 1))


def test_a_tables_own_repeats_are_not_a_leak():
    cells = torch.randint(6, (2000, 4), generator=torch.Generator().manual_seed(0)).double()
    rows = Data(cells[:, :3], cells[:, 3:], tuple(Feature(name, name) for name in "abc"))
    built, fresh = fingerprints(rows.take(slice(1000))), fingerprints(rows.take(slice(1000, None)))
    assert torch.isin(fresh, built).sum() > 400
    assert not overlaps(built, fresh)
    assert overlaps(built, built)
