"""A `model.py`."""
