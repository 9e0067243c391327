"""What a model imports as `triton_python_backend_utils`."""

from _tritonbind_model.pb_utils import *  # noqa: F403
from _tritonbind_model.pb_utils import __all__ as __all__
