"""The model file."""

from kernwright.model.file.format import read_model as read_model  # MOVED
from kernwright.model.file.format import write_model as write_model  # MOVED
