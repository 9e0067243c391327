"""Triton's one log."""
