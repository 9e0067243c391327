"""Kinds of model. `_host` picks one for each model, and Triton's threads then call it."""
