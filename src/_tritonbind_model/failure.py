"""Exceptions that stand for an error of Triton's: ours here, and tritonbind's in the program."""

from .enums import ErrorCode

# The extension gives its exceptions this attribute, and reads it from any that reaches it.
_CODE = "__triton_error_code__"


class Failure(Exception):
    """Becomes an error of Triton's with this code."""

    def __init__(self, message: str, code: int = ErrorCode.INVALID_ARG) -> None:
        super().__init__(message)
        setattr(self, _CODE, int(code))


def is_failure(error: BaseException) -> bool:
    return hasattr(error, _CODE)


def code_of(error: BaseException | type[BaseException]) -> ErrorCode:
    """INTERNAL for any exception that is no failure."""
    return ErrorCode(getattr(error, _CODE, ErrorCode.INTERNAL))
