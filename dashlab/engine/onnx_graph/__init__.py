"""Converts an ONNX file into an ordinary `nn.Module`."""
