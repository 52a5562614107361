"""From a file to a frame, and back."""

from kernwright.data.files.atomic import atomic_write
from kernwright.data.files.reading import read_table

__all__ = ["atomic_write", "read_table"]
