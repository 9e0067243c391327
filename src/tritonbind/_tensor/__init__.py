"""Tensors, their types and their memory."""
