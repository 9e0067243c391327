"""Errors raised before Triton runs."""


class RuntimeSetupError(RuntimeError):
    """NVIDIA's Triton runtime cannot be installed, opened or used as configured."""


class RuntimeNotFoundError(RuntimeSetupError):
    """No Triton library was found."""
