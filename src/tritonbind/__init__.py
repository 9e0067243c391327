"""NVIDIA Triton Inference Server inside your Python process."""

from . import _exit, _hooks  # noqa: F401 (they register themselves)
from ._dtypes import TRITON_TO_NUMPY_DTYPE, to_config_type, to_data_type, to_numpy_dtype
from ._logging import log
from ._memory import DLDeviceType, MemoryAllocator, MemoryBuffer
from ._metrics import Metric
from ._model import Model
from ._model_dictionary import ModelDictionary
from ._options import ModelLoadDeviceLimit, Options, RateLimiterResource
from ._request import InferenceRequest, RequestOptions
from ._response import Classification, InferenceResponse
from ._runtime import RuntimeNotFoundError, RuntimeSetupError
from ._sequence import Sequence
from ._server import Server
from ._streams import AsyncResponseIterator, ResponseIterator
from ._tensor import Tensor, TensorLike
from ._tracing import Trace, TraceTarget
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
