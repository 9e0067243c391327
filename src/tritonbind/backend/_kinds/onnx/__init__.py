"""Runs a `model.onnx` with the `onnxruntime` package, as NVIDIA's ONNX backend would."""
