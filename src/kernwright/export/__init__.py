"""A fitted model as an ONNX graph, which runs without PyTorch or kernwright. It needs the extra `onnx`."""

from kernwright.export.file import write_onnx as write_onnx  # MOVED
