"""What tests and benchmarks share. It needs no pytest; tests/README.md describes it."""

from .backend import Gate, backend_directory, event_count, fixture_library, wait_for_event
from .environments import old_core, pip_core
from .nvidia_backend import nvidia_backend_env
from .paths import ROOT
from .repository import model_repository, write_model, write_repository
from .scripts import run_python, run_script, wait_until

__all__ = [
    "ROOT",
    "Gate",
    "backend_directory",
    "event_count",
    "fixture_library",
    "model_repository",
    "nvidia_backend_env",
    "old_core",
    "pip_core",
    "run_python",
    "run_script",
    "wait_for_event",
    "wait_until",
    "write_model",
    "write_repository",
]
