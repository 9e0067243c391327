"""Asking a model, and reading its answers."""

from .model import Model

# Stored pickles name this package.
__all__ = ["Model"]
