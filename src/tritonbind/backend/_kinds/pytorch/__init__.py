"""Runs PyTorch's formats with the `torch` package, as NVIDIA's PyTorch backend would."""
