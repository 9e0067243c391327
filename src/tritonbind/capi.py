"""Triton's C API, one to one, with its ownership rules enforced. The stubs are the reference."""

from ._native import capi as _capi

__all__ = _capi.__all__
globals().update({name: getattr(_capi, name) for name in __all__})
