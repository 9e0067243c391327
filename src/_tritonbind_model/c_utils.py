"""What a model imports as `c_python_backend_utils`, the compiled half of NVIDIA's API."""

from .enums import MemoryType as MemoryType
from .enums import MetricKind as MetricKind
from .pb_utils import *  # noqa: F403
