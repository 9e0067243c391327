"""What a `model.py` sees. It needs only NumPy and `_platform`, so a worker can import it."""
