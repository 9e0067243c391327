from tests.server.conftest import make_server, run_program, server  # noqa: F401
