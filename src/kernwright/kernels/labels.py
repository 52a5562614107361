"""Detecting leakage: tracking which rows' labels a kernel was fitted on."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernwright.data.rows.data import Data, row_hashes
from kernwright.kernels.base import Kernel

_REMEMBERED_ROWS = 4096


def prepare_and_record(kernel: Kernel, data: Data) -> None:
    """Prepare the kernel. If it read the labels, or left parameters to learn, note the rows."""
    reads: list[str] = []  # It grows when the labels are read, of these rows or of a subset.

    class Watched(Data):
        def __getattribute__(self, name: str) -> Any:
            value = super().__getattribute__(name)
            if name in ("y", "labels") and value is not None:
                reads.append(name)
            return value

    kernel.prepare(Watched(**vars(data)))
    if reads or any(parameter.requires_grad for parameter in kernel.parameters()):
        record_labels(kernel, data)


def record_labels(kernel: Kernel, data: Data) -> None:
    """Note that the labels of these rows built the kernel."""
    kernel.built_on_ = fingerprints(data.sample(_REMEMBERED_ROWS))


def built_on(kernel: Kernel) -> Tensor | None:
    """The fingerprints of the rows whose labels built the kernel, if any did."""
    return getattr(kernel, "built_on_", None)


def saw_labels(kernel: Kernel, data: Data) -> bool:
    """Whether the kernel was fitted on these rows' labels, so that a score on them would be optimistic."""
    return (rows := built_on(kernel)) is not None and overlaps(rows, fingerprints(data))


def narrowed(data: Data, chosen: list[int], monotone: tuple[int, ...] = ()) -> Data:
    """The rows with the `chosen` features alone. `replace` would count as reading the labels."""
    features, task = tuple(data.features[j] for j in chosen), replace(data.task, monotone=monotone)
    fields: dict[str, Any] = vars(data) | {"x": data.x[:, chosen], "features": features, "task": task}
    return type(data)(**fields)


def fingerprints(data: Data) -> Tensor:
    """A hash of each row together with its label, sorted, (n,). It does not depend on the rows' order."""
    # Added features differ from fold to fold, so they would hide that two rows are the same.
    hashes = row_hashes(torch.cat([data.own_x(), data.y], 1))
    return torch.from_numpy(np.sort((hashes >> np.uint64(32)).astype(np.int32)))


def overlaps(built: Tensor, scored: Tensor) -> bool:
    """Whether two sets of fingerprints share more rows than a table's own repeats would explain."""
    if torch.equal(built, scored):
        return True
    values, counts = built.unique(return_counts=True)
    shared = int(torch.isin(scored, values[counts == 1]).sum())
    # Good-Turing estimate: a new row equals one seen once with probability 2 × (rows seen twice) / n.
    expected = 2 * int((counts == 2).sum()) / len(built) * len(scored)
    return shared > min(2 * expected + 4, len(scored) - 1)
