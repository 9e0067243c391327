"""What an operator sees of requests: series for Prometheus, and lines for an access log."""

import datetime
import functools
import json
import re
import uuid
from collections.abc import Callable

import prometheus_client

from .._protocol.headers import Headers

AccessLog = Callable[[str], object]
Recorder = Callable[[float], None]

ID_HEADER = b"x-request-id"
NO_ROUTE = "other"
_REQUEST_ID = re.compile(rb"[!-~][ -~]{0,255}")
_BUCKETS = [step * 10.0**power for power in range(-4, 2) for step in (1, 2.5, 5)]

# Like Triton's, they are those of the whole process. The program's own series are beside them.
_requests = prometheus_client.Counter(
    "tritonbind_requests", "Requests that were answered or refused", ["route", "status"]
)
_seconds = prometheus_client.Histogram(
    "tritonbind_request_duration_seconds",
    "From the head of a request to the end of its answer",
    ["route"],
    buckets=[round(each, 6) for each in _BUCKETS],
)
in_flight = prometheus_client.Gauge(
    "tritonbind_requests_in_flight", "Inference requests, as --max-requests counts them"
)


@functools.cache
def recorder(route: str, status: int | str) -> Recorder:
    """Counts a request, given its seconds. No client may choose `route` freely."""
    count, observe = _requests.labels(route, status).inc, _seconds.labels(route).observe

    def record(seconds: float) -> None:
        count()
        observe(seconds)

    return record


def series() -> bytes:
    return prometheus_client.generate_latest()


def request_id(headers: Headers) -> str:
    """The client's, unless it has none that is fit for a header and a log."""
    given = headers.get(ID_HEADER, b"")
    return given.decode() if _REQUEST_ID.fullmatch(given) else uuid.uuid4().hex


def access_line(client: str, request: str, status: int | str, seconds: float, id: str) -> str:
    now = datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="milliseconds")
    return f"{now} {client} {json.dumps(request)} {status} {seconds * 1e3:.1f}ms {json.dumps(id)}"
