"""From a file to a frame, and back."""

from kernwright.io.atomic import atomic_write
from kernwright.io.reading import read_table

__all__ = ["atomic_write", "read_table"]
