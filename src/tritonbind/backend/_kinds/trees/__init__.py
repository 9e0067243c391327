"""Runs tree models with the libraries that made them, as NVIDIA's FIL backend would."""
