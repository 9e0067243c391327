"""Downloads and builds what the tests need, so that they use no network."""

from . import fixture_library, nvidia_backend_env, old_core, pip_core
from .environments import HAS_NUMPY_1

fixture_library()
pip_core()
old_core()
if HAS_NUMPY_1:
    nvidia_backend_env()
