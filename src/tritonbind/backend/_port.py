"""What `pb_utils` and `Runner` ask of the server. It is met in this process, and over a wire."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

if TYPE_CHECKING:
    from ._data import Data, Raw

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
    """The server that has loaded a model. Its methods raise `_platform.Failure`."""

    def call(
        self, call: Call, inputs: NamedData, parent: Served | None, decoupled: bool, lends: bool, /
    ) -> Replies:
        """Submit a request. It is traced as a child of `parent`.

        Its inputs are copied, unless the caller `lends` them until the last response.
        """

    def load(self, name: str, config: str, files: Mapping[str, bytes] | None, /) -> None: ...
    def unload(self, name: str, with_dependents: bool, /) -> None: ...
    def is_ready(self, name: str, version: int, /) -> bool: ...
    def is_stopping(self) -> bool: ...
