"""Running the command line inside the test's own process."""

import csv
import io
import json
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from kernwright.cli import main


@dataclass
class Result:
    status: int
    out: str
    err: str

    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def frame(self):
        assert self.status == 0, self.err
        return pd.read_csv(io.BytesIO(self.out.encode()), engine="pyarrow")

    def cells(self):
        assert self.status == 0, self.err
        return list(csv.reader(io.StringIO(self.out)))

    def refusal(self):
        """The one line that a user's mistake gets."""
        assert (self.status, self.out) == (2, ""), self.err
        lines = self.err.splitlines()
        assert len(lines) == 1, self.err
        return lines[0]


@pytest.fixture(scope="session")
def command():
    def run(*arguments):
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
            status = main([str(argument) for argument in arguments])
        return Result(status, out.getvalue(), err.getvalue())

    return run


@pytest.fixture(scope="session")
def homes(tmp_path_factory, command):
    """A folder with train.csv and new.csv, and the models price.kw and tier.kw fitted on the first."""
    folder, rng, n = tmp_path_factory.mktemp("homes"), np.random.default_rng(0), 220
    table = pd.DataFrame(
        {
            "ref": [f"{row:05d}" for row in range(n)],
            "area": rng.uniform(30, 200, n).round(1),
            "rooms": rng.integers(1, 6, n),
            "town": rng.choice(["Bern", "Genève", "Zürich"], n),
        }
    )
    table["price"] = (3 * table["area"] + 150 * (table["town"] == "Zürich") + rng.normal(0, 20, n)).round(2)
    table["tier"] = np.where(table["price"] > 400, "high", "low")
    table[:160].to_csv(folder / "train.csv", index=False)
    table[160:].to_csv(folder / "new.csv", index=False)
    for target, other in (("price", "tier"), ("tier", "price")):
        options = ["--target", target, "--ignore", other, "--kernel", "rbf", "--cv", 2]
        fitted = command("fit", folder / "train.csv", *options, "--out", folder / f"{target}.kw")
        assert fitted.status == 0, fitted.err
    return folder
