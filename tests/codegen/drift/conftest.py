import functools

import pytest

from codegen import drift_command

read_once = functools.cache(drift_command.read_binding)


@pytest.fixture(autouse=True)
def binding_is_read_once(monkeypatch):
    """That takes longer than most comparisons, and no test here changes it."""
    monkeypatch.setattr(drift_command, "read_binding", read_once)
