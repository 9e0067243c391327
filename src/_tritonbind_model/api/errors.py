"""Errors as a model sees and makes them."""

import contextlib
import os
import re
import traceback
from collections.abc import Iterator
from types import TracebackType
from typing import Final

from ..enums import ErrorCode
from ..error_text import with_details
from ..failure import is_failure
from .text import Text, to_str

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_BACKEND = os.path.join(os.path.dirname(_PACKAGE), "tritonbind", "backend")
_NOT_THE_MODELS = _PACKAGE + os.sep, _BACKEND + os.sep, "<frozen importlib"
_OUR_MODULE = re.compile(r"^_tritonbind_model\.\w+\.")


class TritonModelException(Exception):
    """Raised by this API when it is misused, and by models to fail a load or a batch."""


class TritonError:
    """The error of a response. It is a value, and cannot be raised."""

    UNKNOWN: Final = ErrorCode.UNKNOWN
    INTERNAL: Final = ErrorCode.INTERNAL
    NOT_FOUND: Final = ErrorCode.NOT_FOUND
    INVALID_ARG: Final = ErrorCode.INVALID_ARG
    UNAVAILABLE: Final = ErrorCode.UNAVAILABLE
    UNSUPPORTED: Final = ErrorCode.UNSUPPORTED
    ALREADY_EXISTS: Final = ErrorCode.ALREADY_EXISTS
    CANCELLED: Final = ErrorCode.CANCELLED

    def __init__(self, message: Text, code: ErrorCode = ErrorCode.INTERNAL) -> None:
        self._message = to_str(message, "message")
        self._code = ErrorCode(code)

    def message(self) -> str:
        """What went wrong."""
        return self._message

    def code(self) -> ErrorCode:
        """One of the constants of this class."""
        return self._code

    def __repr__(self) -> str:
        return f"TritonError({self._message!r}, TritonError.{self._code.name})"


def describe(summary: str, error: BaseException, advice: str = "") -> str:
    """`summary` and the exception, with its traceback as the details, as text that C can carry."""
    # The first frame is that of the backend, which caught it.
    frames = error.__traceback__ and error.__traceback__.tb_next
    # A file that does not compile has no frame, and its error quotes the source in indented lines.
    shown = _from_the_models(frames) or (None if isinstance(error, SyntaxError) else frames)
    headline = "".join(line for line in traceback.format_exception_only(error) if line[0] != " ")
    details = "".join(traceback.format_exception(type(error), error, shown)).removesuffix(headline)
    headline = _OUR_MODULE.sub("", headline)
    text = with_details(f"{summary}: {headline}{advice}".rstrip(), details if frames else "")
    return text.replace("\0", "\\0").encode(errors="backslashreplace").decode()


def _from_the_models(frames: TracebackType | None) -> TracebackType | None:
    """Without the frames that lead up to the model's code."""
    while frames and frames.tb_frame.f_code.co_filename.startswith(_NOT_THE_MODELS):
        frames = frames.tb_next
    return frames


@contextlib.contextmanager
def as_model_exception() -> Iterator[None]:
    """Raise Triton's errors as the one class that models catch."""
    try:
        yield
    except Exception as error:
        if not is_failure(error):
            raise
        raise TritonModelException(str(error)) from None
