"""Solving a fitted machine again on other rows."""

from kernwright.expansions import Solution
from kernwright.model import Machine, Model
from kernwright.tables.data import Data


def solve_again(model: Model, machine: Machine, data: Data) -> Solution:
    """The machine's solution on `data`."""
    return machine.refitted(data).solution
