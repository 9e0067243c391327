"""Facts and rules to decisions: the Python name and the wrapper of each declaration."""
