"""Where the native backend enters Python."""

import json
import os

from ... import capi
from .. import install
from .._kinds import Kind, ModelSpec
from .._kinds.function import repository
from .._kinds.function.model import FunctionKind
from .server import ServerHost

_ONNX = "onnxruntime"


def open_model(
    config: str, version: int, directory: bytes, backend_directory: bytes, backend: str, server: int
) -> Kind:
    """Pick the kind of a model that Triton has begun to load. The configurations are JSON."""
    folders = os.fsdecode(directory), os.fsdecode(backend_directory)
    spec = ModelSpec(config, json.loads(config), version, *folders, ServerHost(server))
    if spec.config["backend"] == _ONNX:
        from .._kinds.onnx.model import OnnxModel

        return OnnxModel(spec, json.loads(backend).get("cmdline", {}))
    install()
    if function := repository.find(spec.config):
        return FunctionKind(spec, function)
    _refuse_own_environment(spec)
    from .._kinds.source.in_process import InProcessModel

    return InProcessModel(spec)


def prefers_cpu(backend_name: str) -> bool:
    """Whether a model with no `instance_group` must stay off the machine's GPUs."""
    if backend_name != _ONNX:
        return False
    from .._kinds.onnx.session import has_cuda

    return not has_cuda()


def _refuse_own_environment(spec: ModelSpec) -> None:
    has_stub = os.path.exists(os.path.join(spec.directory, "triton_python_backend_stub"))
    if has_stub or spec.parameter("EXECUTION_ENV_PATH") is not None:
        cause = "a triton_python_backend_stub" if has_stub else "EXECUTION_ENV_PATH"
        raise capi.UnsupportedError(
            f"model {spec.name!r} has {cause}, but a model that runs in this process cannot "
            "have a Python environment of its own: remove it and install the model's packages "
            "here, or use python_backend='subprocess'"
        )
