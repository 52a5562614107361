"""The model file."""

from kernwright.model.file.format import read_model, write_model

__all__ = ["read_model", "write_model"]
