"""A function given to `Server.add_model`."""
