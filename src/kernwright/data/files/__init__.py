"""From a file to a frame, and back."""

from kernwright.data.files.reading import read_table
from kernwright.data.files.writing import atomic_write

__all__ = ["atomic_write", "read_table"]
