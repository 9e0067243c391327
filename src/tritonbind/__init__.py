"""NVIDIA Triton Inference Server inside your Python process."""
