"""A fitted model as an ONNX graph, which runs without PyTorch or kernwright. It needs the extra `onnx`."""
