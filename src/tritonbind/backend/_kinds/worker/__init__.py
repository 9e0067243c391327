"""A `model.py` or a function in a process of its own, one for each instance: the host's half."""
