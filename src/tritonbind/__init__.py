"""NVIDIA Triton Inference Server inside your Python process."""

import importlib
from typing import TYPE_CHECKING

from _tritonbind_model.public import adopt_classes as _adopt_classes

from . import _exit, _hooks  # noqa: F401 (they register themselves)
from ._logging.router import log
from ._model.model import Model
from ._model.request import InferenceRequest, RequestOptions
from ._model.response import Classification, InferenceResponse
from ._model.sequence import Sequence
from ._model.streams import AsyncResponseIterator, ResponseIterator
from ._runtime import RuntimeNotFoundError, RuntimeSetupError
from ._server.model_dictionary import ModelDictionary
from ._server.options import ModelLoadDeviceLimit, Options, RateLimiterResource
from ._server.server import Server
from ._telemetry.metrics import Metric
from ._telemetry.tracing import Trace, TraceTarget
from ._tensor.dtypes import TRITON_TO_NUMPY_DTYPE, to_config_type, to_data_type, to_numpy_dtype
from ._tensor.memory import DLDeviceType, MemoryAllocator, MemoryBuffer
from ._tensor.tensor import Tensor, TensorLike
from .capi import (
    AlreadyExistsError,
    CancelledError,
    DataType,
    InstanceGroupKind,
    InternalError,
    InvalidArgumentError,
    LogFormat,
    LogLevel,
    MemoryType,
    MetricFamily,
    MetricFormat,
    MetricKind,
    ModelBatchFlag,
    ModelControlMode,
    ModelTxnPropertyFlag,
    NotFoundError,
    RateLimitMode,
    RequestFlag,
    TritonError,
    UnavailableError,
    UnknownError,
    UnsupportedError,
)

__version__ = "0.1.0"

__all__ = [
    "TRITON_TO_NUMPY_DTYPE",
    "AlreadyExistsError",
    "AsyncResponseIterator",
    "CancelledError",
    "Classification",
    "DLDeviceType",
    "DataType",
    "InferenceRequest",
    "InferenceResponse",
    "InstanceGroupKind",
    "InternalError",
    "InvalidArgumentError",
    "LogFormat",
    "LogLevel",
    "MemoryAllocator",
    "MemoryBuffer",
    "MemoryType",
    "Metric",
    "MetricFamily",
    "MetricFormat",
    "MetricKind",
    "Model",
    "ModelBatchFlag",
    "ModelControlMode",
    "ModelDictionary",
    "ModelLoadDeviceLimit",
    "ModelTxnPropertyFlag",
    "NotFoundError",
    "Options",
    "RateLimitMode",
    "RateLimiterResource",
    "RequestFlag",
    "RequestOptions",
    "ResponseIterator",
    "RuntimeNotFoundError",
    "RuntimeSetupError",
    "Sequence",
    "Server",
    "Tensor",
    "TensorLike",
    "Trace",
    "TraceTarget",
    "TritonError",
    "UnavailableError",
    "UnknownError",
    "UnsupportedError",
    "log",
    "to_config_type",
    "to_data_type",
    "to_numpy_dtype",
]

_adopt_classes(__name__, "tritonbind._response")

__all__ += ["async_call", "call", "model"]

if TYPE_CHECKING:
    from .backend._kinds.function.calls import async_call, call
    from .backend._kinds.function.declaration import model
else:
    _MODULES = {"async_call": "calls", "call": "calls", "model": "declaration"}

    def __getattr__(name):
        """These import pydantic, which takes longer than all the rest."""
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = importlib.import_module(f".backend._kinds.function.{_MODULES[name]}", __name__)
        return globals().setdefault(name, getattr(module, name))
