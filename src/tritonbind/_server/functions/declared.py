"""The mark that `tritonbind.model` leaves, for code that has no need to import pydantic."""

import inspect
from typing import Any

ATTRIBUTE = "__tritonbind_model__"
SOURCE_PARAMETER = "tritonbind_source"
"""In the configuration of a typed model: where a worker finds it, as `module:name`."""


def declaration_of(value: object) -> Any:
    """Its `Declaration`, or None. Neither a subclass nor an instance inherits one."""
    # Statically first, since a module's variables may be proxies that load or raise when asked.
    is_marked = inspect.getattr_static(value, ATTRIBUTE, None) is not None
    return getattr(value, "__dict__", {}).get(ATTRIBUTE) if is_marked else None
