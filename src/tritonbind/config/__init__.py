"""Types for a model's configuration, metadata and statistics. The values are plain dicts."""

from _tritonbind_model.public import adopt_classes as _adopt_classes

from ._types import *  # noqa: F403
from ._types import __all__ as __all__

_adopt_classes(__name__)
