import sys

import pytest

from tests.capi.client import start


@pytest.fixture(scope="module")
def server():
    with start("*") as server:
        yield server


@pytest.fixture
def unraisable(monkeypatch):
    """The text of each exception that reaches `sys.unraisablehook`."""
    seen = []
    monkeypatch.setattr(sys, "unraisablehook", lambda report: seen.append(str(report.exc_value)))
    return seen
