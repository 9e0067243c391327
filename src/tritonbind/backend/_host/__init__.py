"""Where the native backend enters Python."""

import json
import os
from pathlib import Path

from _tritonbind_model.aliases import install
from _tritonbind_model.spec import Kind, ModelSpec

from ... import capi
from ..._runtime.backends import python_backend_of
from ..._server.files import files_at
from ..._server.functions import repository
from .._kinds.function.model import FunctionKind
from .._kinds.in_process.model import InProcessModel
from .._kinds.trees.model import TreeModel
from .._kinds.worker.supervisor import WorkerModel
from .server import ServerHost

_ONNX, _PYTORCH, _TREES = "onnxruntime", "pytorch", "fil"

# Before any model imports it: its wheel would start an uploader and store an id of the device.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def open_model(
    config: str, version: int, directory: bytes, backend_directory: bytes, backend: str, server: int
) -> Kind:
    """Pick the kind of a model that Triton has begun to load. The configurations are JSON."""
    files = files_at(os.fsdecode(directory))
    folders = str(files.folder), os.fsdecode(backend_directory)
    parsed = json.loads(config)
    host = ServerHost(server, parsed["name"])
    spec = ModelSpec(config, parsed, version, *folders, host, files)
    settings = json.loads(backend).get("cmdline", {})
    if spec.config["backend"] == _ONNX:
        from .._kinds.onnx.model import OnnxModel

        return OnnxModel(spec, settings)
    if spec.config["backend"] == _PYTORCH:
        from .._kinds.pytorch.model import PyTorchModel

        return PyTorchModel(spec)
    if spec.config["backend"] == _TREES:
        return TreeModel(spec)
    install()
    function = repository.find(spec.config)
    if _runs_in_workers(spec, Path(settings["backend-directory"]), function is not None):
        return WorkerModel(spec, host, function)
    if function:
        return FunctionKind(spec, function)
    return InProcessModel(spec)


def prefers_cpu(backend_name: str) -> bool:
    """Whether a model with no `instance_group` must stay off the machine's GPUs."""
    if backend_name == _ONNX:
        from .._kinds.onnx.session import has_cuda

        return not has_cuda()
    if backend_name == _PYTORCH:
        from .._kinds.pytorch.library import torch

        return not torch.cuda.is_available()
    return backend_name == _TREES


def _runs_in_workers(spec: ModelSpec, backends: Path, is_function: bool) -> bool:
    choice = spec.parameter("python_backend")
    if choice not in (None, "in_process", "worker"):
        raise capi.InvalidArgumentError(
            f"python_backend of {spec.name!r} must be 'in_process' or 'worker', not {choice!r}"
        )
    if spec.parameter("EXECUTION_ENV_PATH") is not None:
        if choice == "in_process":
            raise capi.InvalidArgumentError(
                f"model {spec.name!r} has EXECUTION_ENV_PATH, which needs a worker, but its "
                "python_backend is 'in_process'"
            )
        return True
    # With an environment, a stub only served to match its version of Python.
    if Path(spec.directory, "triton_python_backend_stub").exists():
        raise capi.UnsupportedError(
            f"model {spec.name!r} has a triton_python_backend_stub, which only NVIDIA's backend "
            "runs: name its Python with EXECUTION_ENV_PATH"
        )
    return (choice or python_backend_of(backends, for_functions=is_function)) == "worker"
