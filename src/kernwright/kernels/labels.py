"""Knowing which labels built a kernel."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from kernwright.data.rows.data import Data


def fingerprints(data: Data) -> Tensor:
    """A hash of each row together with its label, sorted, (n,). It does not depend on the rows' order."""
    # Level means differ from fold to fold, so they would hide that two rows are the same.
    own = [j for j, feature in enumerate(data.features) if feature.role != "mean"]
    cells = torch.cat([data.x[:, own], data.y], 1).nan_to_num(nan=1e308).numpy() + 0.0  # -0 becomes 0.
    mixed = pd.util.hash_array(cells.ravel()).reshape(cells.shape)
    hashes = mixed @ (pd.util.hash_array(np.arange(cells.shape[1])) | np.uint64(1))
    return torch.from_numpy(np.sort((hashes >> np.uint64(32)).astype(np.int32)))


def overlaps(built: Tensor, scored: Tensor) -> bool:
    """Whether two sets of fingerprints share more rows than a table's own repeats would explain."""
    if torch.equal(built, scored):
        return True
    values, counts = built.unique(return_counts=True)
    shared = int(torch.isin(scored, values[counts == 1]).sum())
    # Good and Turing: a fresh row repeats one seen once with probability 2 × (rows seen twice) / n.
    expected = 2 * int((counts == 2).sum()) / len(built) * len(scored)
    return shared > min(2 * expected + 4, len(scored) - 1)


def watched(data: Data) -> tuple[Data, list[str]]:
    """The same rows, and a list that grows whenever their labels, or those of a subset, are read."""
    reads: list[str] = []

    class Watched(Data):
        def __getattribute__(self, name: str) -> Any:
            value = super().__getattribute__(name)
            if name in ("y", "labels") and value is not None:
                reads.append(name)
            return value

    return Watched(**vars(data)), reads
