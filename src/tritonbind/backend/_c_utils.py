"""What a model imports as `c_python_backend_utils`, the compiled half of NVIDIA's API."""

from ._platform import MemoryType as MemoryType
from ._platform import MetricKind as MetricKind
from .pb_utils import *  # noqa: F403
