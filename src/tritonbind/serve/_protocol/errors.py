"""What a client is told about a failure: a status in each protocol, and a message."""

import logging
from typing import NamedTuple

from _tritonbind_model.error_text import split_error

from ... import (
    AlreadyExistsError,
    CancelledError,
    InternalError,
    InvalidArgumentError,
    NotFoundError,
    TritonError,
    UnavailableError,
    UnsupportedError,
)

logger = logging.getLogger("tritonbind.serve")


class Status(NamedTuple):
    http: int
    grpc: str


BAD_INPUT = Status(400, "INVALID_ARGUMENT")
FORBIDDEN = Status(403, "PERMISSION_DENIED")
RESTRICTED = Status(403, "UNAVAILABLE")
WRONG_METHOD = Status(405, "UNIMPLEMENTED")
TOO_LARGE = Status(413, "RESOURCE_EXHAUSTED")
UNKNOWN_ENCODING = Status(415, "UNIMPLEMENTED")
TOO_SLOW = Status(408, "RESOURCE_EXHAUSTED")
TIMED_OUT = Status(504, "DEADLINE_EXCEEDED")

# As NVIDIA's server program has them in r26.06.
_UNKNOWN = Status(400, "UNKNOWN")
_STATUSES: dict[type[Exception], Status] = {
    AlreadyExistsError: Status(400, "ALREADY_EXISTS"),
    CancelledError: Status(400, "CANCELLED"),
    InternalError: Status(500, "INTERNAL"),
    InvalidArgumentError: Status(400, "INVALID_ARGUMENT"),
    NotFoundError: Status(404, "NOT_FOUND"),
    UnavailableError: Status(503, "UNAVAILABLE"),
    UnsupportedError: Status(501, "UNIMPLEMENTED"),
}

# A message can quote the request, and gRPC clients drop trailers of more than 8 KiB.
_MAX_MESSAGE_BYTES = 2000
_MAX_EXAMINED = 1 << 16
# Neither a client's mistake nor a refusal under load, which would flood the log.
_LOGGED = 500, 504


class Refusal(Exception):
    """A failure for which Triton has no error code."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status


def report(error: Exception, request_id: str = "") -> tuple[Status, str]:
    """The status and message for the client. What it must not see is logged."""
    request = f"request {request_id!r}" if request_id else "a request"
    message = str(error)[:_MAX_EXAMINED]
    if isinstance(error, Refusal):
        status, details = error.status, ""
    elif isinstance(error, TritonError):
        status = _STATUSES.get(type(error), _UNKNOWN)
        message, details = split_error(message)
    else:
        logger.error("%s failed unexpectedly", request, exc_info=error)
        return _STATUSES[InternalError], "an internal error, which is in the server's log"
    if details or status.http in _LOGGED:
        logger.error("%s failed: %s", request, error)
    # On a gRPC stream, an empty message would mean success.
    data = (message or status.grpc).encode(errors="replace")
    return status, data[:_MAX_MESSAGE_BYTES].decode(errors="ignore")
