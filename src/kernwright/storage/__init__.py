"""The model file."""

from kernwright.storage.file import read_model, write_model

__all__ = ["read_model", "write_model"]
