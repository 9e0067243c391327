"""Asking a model, and reading its answers."""
