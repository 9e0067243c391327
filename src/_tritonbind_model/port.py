"""What `pb_utils` and `Runner` ask of the server. It is met in this process, and over a wire."""

from __future__ import annotations

import dataclasses
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from typing import Any, Protocol, TypeAlias, TypeVar

from .data import Data, Raw
from .enums import ErrorCode
from .failure import Failure

_Result = TypeVar("_Result")

ParameterValues: TypeAlias = dict[str, str | int | float | bool]
NamedData: TypeAlias = "Iterable[tuple[str, Data]]"
# A response: its outputs, its error's code and message, and its parameters.
# An output may also be a `tritonbind.Tensor`, or a plain tuple in place of a `Raw`.
Reply: TypeAlias = (
    "tuple[Iterable[tuple[str, Any]], tuple[int, str] | None, ParameterValues | None]"
)
# Request id, correlation id, flags, timeout, parameters, requested outputs and trace context.
Details: TypeAlias = tuple[str, int | str, int, int, ParameterValues, list[str], str]


@dataclasses.dataclass
class Call:
    """A request without its inputs."""

    model_name: str
    model_version: int
    request_id: str
    correlation_id: int | str
    flags: int
    timeout: int
    parameters: ParameterValues
    outputs: set[str]
    output_memory: tuple[int, int] | None = None


class Served(Protocol):
    """A request that a model has been given. Dropped while open, it ends with an error."""

    wants_reschedule: bool

    @property
    def is_open(self) -> bool: ...
    def details(self) -> Details: ...
    def take_inputs(self, raw_type: type[Raw], /) -> NamedData:
        """In a batch of several, a later call gives them anew, as the client sent them."""

    def answer(self, reply: Reply, cause: Callable[[Exception], None] | None = None, /) -> None:
        """Send the last response. Within `execute`, it goes out afterwards.

        A client in the model's own process has its error passed to `cause`.
        """

    def send(self, reply: Reply | None, is_final: bool, /) -> None: ...
    def is_cancelled(self) -> bool: ...


class Replies(Protocol):
    """The responses of a call to another model."""

    def take(self) -> tuple[Reply | None, bool]:
        """Wait for the next one, if there is one, and tell whether they have ended."""

    async def wait(self) -> None:
        """Wait until `take` would not block."""

    def cancel(self) -> None: ...


class Host(Protocol):
    """The server that has loaded a model. Its methods raise failures."""

    def call(
        self, call: Call, inputs: NamedData, parent: Served | None, decoupled: bool, lends: bool, /
    ) -> Replies:
        """Submit a request. It is traced as a child of `parent`.

        Its inputs are copied, unless the caller `lends` them until the last response.
        """

    def load(self, name: str, config: str, files: Mapping[str, bytes] | None, /) -> None: ...
    def unload(self, name: str, with_dependents: bool, /) -> None: ...
    def is_ready(self, name: str, version: int, /) -> bool: ...
    def config(self, name: str, version: int, /) -> Mapping[str, Any]: ...
    def is_stopping(self) -> bool: ...


class Series(Protocol):
    """One labelled series of a metric."""

    @property
    def value(self) -> float: ...
    def increment(self, value: float, /) -> None: ...
    def set_value(self, value: float, /) -> None: ...
    def observe(self, value: float, /) -> None: ...


class Loop(Protocol):
    """Runs the async methods of one instance."""

    def start(self, coroutine: Coroutine[Any, Any, None], /) -> None: ...
    def run(self, awaitable: Awaitable[_Result], /) -> _Result: ...
    def close(self) -> None: ...


class Platform(Protocol):
    """What a process offers all its models, whichever server has loaded them."""

    def log(self, level: int, file: str, line: int, message: str, /) -> None: ...
    def metric_family(self, kind: int, name: str, description: str, /) -> object: ...
    def metric(
        self, family: Any, labels: Mapping[str, str] | None, buckets: Iterable[float] | None, /
    ) -> Series: ...
    def from_gpu(self, source: Any, /) -> Raw: ...
    def open_loop(self, name: str, /) -> Loop: ...
    async def send_paced(self, send: Callable[[], object], /) -> None:
        """Call what sends one response. If its stream is full, only this task waits."""


_offered: list[Platform] = []


def offer_platform(offered: Platform) -> None:
    """The first offer holds, since a model in a worker may go on to import tritonbind."""
    _offered.append(offered)


def platform() -> Platform:
    if not _offered:
        raise Failure("a child of a worker cannot use its server", ErrorCode.UNAVAILABLE)
    return _offered[0]
