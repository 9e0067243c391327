"""What `Server.add_model` does before Triton loads a function. `backend` then runs it."""
