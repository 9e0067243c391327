"""Gives the extension the Python functions that it calls, so that C++ names no module."""

import faulthandler

from . import _native, _runtime
from ._tensor import cuda, exchange


def _host_model(
    config: str, version: int, directory: bytes, backend_directory: bytes, backend: str, server: int
) -> object:
    # Only a program that serves a model of ours pays for importing the backend.
    from .backend._host import open_model

    if not faulthandler.is_enabled():
        # A crash in a model's native code would otherwise end the process without a word.
        faulthandler.enable(file=2)
    return open_model(config, version, directory, backend_directory, backend, server)


def _prefers_cpu(backend_name: str) -> bool:
    from .backend._host import prefers_cpu

    return prefers_cpu(backend_name)


_native.set_hooks(
    open_library=_runtime.open_library,
    default_directories=_runtime.default_directories,
    export_of=exchange.export_of,
    allocate_gpu_memory=cuda.Allocation,
    synchronize_gpu=cuda.synchronize,
    copy_gpu_memory=cuda.copy,
    host_model=_host_model,
    prefers_cpu=_prefers_cpu,
)
