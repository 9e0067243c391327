"""Downloads and builds what the tests need, so that they use no network."""

from . import fixture_library, nvidia_backend_env, old_core, pip_core
from .environments import HAS_NUMPY_1, HAS_NVIDIA_FRONTEND, nvidia_frontend_env
from .serving import nvidia_executable

fixture_library()
pip_core()
old_core()
nvidia_executable()
if HAS_NVIDIA_FRONTEND:
    nvidia_frontend_env()
if HAS_NUMPY_1:
    nvidia_backend_env()
