"""Labels are merged where the column shows that they are slips, and only there."""

import numpy as np
import pandas as pd
import pytest

from kernwright.data.columns.schema import Schema


def fitted(counts):
    return Schema.infer(pd.DataFrame({"a": np.repeat(list(counts), list(counts.values()))}))


@pytest.mark.parametrize(
    ("counts", "levels"),
    [
        ({"AA": 25, "Aa": 50, "aa": 25}, ["Aa", "AA", "aa"]),
        ({"AA": 97, "Aa": 3, "NA": 5}, ["AA", "Aa"]),
        ({"AABB": 40, "AaBb": 30, "aabb": 20, "unknown": 10}, ["AABB", "AaBb", "aabb", "unknown"]),
        ({"K": 30, "k": 25, "Q": 20, "q": 15, "q ": 1}, ["K", "k", "Q", "q"]),
        ({"Yes": 30, "yes": 25, "No": 20, "NO": 15}, ["Yes", "No"]),
        ({"Yes": 30, "No": 20, "no": 15}, ["No", "Yes"]),
        ({"M": 30, "m": 25, "F": 20, "f": 15}, ["M", "F"]),
        ({"NY": 50, "CA": 40, "ny": 5, "Ca": 2}, ["NY", "CA"]),
        ({"McDonald": 9, "MCDONALD": 8, "UK": 5, "uk": 4}, ["McDonald", "UK"]),
    ],
)
def test_letter_case_is_a_slip_or_a_meaning(counts, levels):
    [column] = fitted(counts).fitted
    assert list(column.labels) == levels
    assert ("--exact" in column.note) == (len(levels) < len(counts.keys() - {"NA"}))


def test_codes_that_case_tells_apart_are_found_again():
    new = pd.DataFrame({"a": ["AA", " Aa", "aa.", "aA"]})
    assert fitted({"AA": 3, "Aa": 2, "aa": 1}).encode(new)[:, 0].tolist() == [0, 1, 2, -1]
