"""Policies that run without this library: as an ONNX graph, or as Python source."""
