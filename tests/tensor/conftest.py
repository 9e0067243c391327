from tests.model.conftest import inputs, round_trip, server  # noqa: F401
