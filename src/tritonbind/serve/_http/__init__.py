"""The HTTP endpoints: an ASGI application, and uvicorn to run it."""
