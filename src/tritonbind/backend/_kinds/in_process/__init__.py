"""A `model.py` that shares the process with the program and with other models."""
