"""Finds and opens NVIDIA's Triton library, and gives it the directories it needs.

Importing this package opens and writes nothing. Fetching a runtime is in `.install`.
"""

from .backends import (
    OWN_CACHE,
    PYTHON_BACKENDS,
    backend_directory,
    cache_directory,
    default_directories,
)
from .errors import RuntimeNotFoundError, RuntimeSetupError
from .layout import Runtime
from .loader import MINIMUM_API_VERSION, api_version, current, open_library
from .search import locate

__all__ = [
    "MINIMUM_API_VERSION",
    "OWN_CACHE",
    "PYTHON_BACKENDS",
    "Runtime",
    "RuntimeNotFoundError",
    "RuntimeSetupError",
    "api_version",
    "backend_directory",
    "cache_directory",
    "current",
    "default_directories",
    "locate",
    "open_library",
]
