"""Reading and answering one ASGI request, and noticing that its client has left."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, MutableMapping, Sequence
from typing import Any, TypeAlias

from ... import CancelledError
from .._protocol import compression, json
from .._protocol.errors import TOO_LARGE, Refusal, report
from .._protocol.headers import Headers
from .._protocol.limits import MAX_INLINE
from .._service import monitoring
from .._service.buffers import Lease
from .._service.inference import Inference, Ticket

Message: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Message]]
Send: TypeAlias = Callable[[Message], Awaitable[None]]
App: TypeAlias = Callable[[Message, Receive, Send], Awaitable[None]]
Header: TypeAlias = tuple[bytes, bytes]

JSON: list[Header] = [(b"content-type", b"application/json")]
_EVENTS = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"cache-control", b"no-cache")]
# Where our own listener leaves the request's head as it came.
HEAD = "tritonbind.head"
_CLIENT_LEFT = "the client has left"
_LOOK_SECONDS = 0.05
_WRITE_SIZE = 1 << 20


class HttpExchange:
    """A request and the means to answer it."""

    __slots__ = (
        "_id",
        "_inference",
        "_is_events",
        "_send",
        "added_headers",
        "headers",
        "receive",
        "scope",
        "status",
    )

    def __init__(self, scope: Message, receive: Receive, send: Send, inference: Inference) -> None:
        self.scope = scope
        self.headers: Headers = dict(scope["headers"])
        self.receive = receive
        self._send = send
        self._inference = inference
        self._is_events = False
        self._id = ""
        self.status = 0
        """That of the answer, once it has begun."""
        self.added_headers: list[Header] = []
        if monitoring.ID_HEADER in self.headers:
            self.request_id()

    def request_id(self) -> str:
        """The client's, or a new one. From now on, the answer has it."""
        if not self._id:
            self._id = monitoring.request_id(self.headers)
            self.added_headers.append((monitoring.ID_HEADER, self._id.encode()))
        return self._id

    async def chunks(self, lease: Lease, limit: int) -> list[bytes]:
        """The body, decompressed, in the pieces that it came in."""
        chunks: list[bytes] = []
        size, declared = 0, int(self.headers.get(b"content-length", 0))
        while size <= limit >= declared:
            message = await self.receive()
            if message["type"] == "http.disconnect":
                raise CancelledError(_CLIENT_LEFT)
            chunks.append(chunk := message.get("body", b""))
            size += len(chunk)
            lease.hold(len(chunk))
            if not message.get("more_body") and size <= limit:
                coding = self.headers.get(b"content-encoding", b"identity").lower()
                if coding == b"identity":
                    return chunks
                body = await self._inference.convert(compression.decompress, chunks, coding, limit)
                lease.hold(len(body) - size)
                return [body]
        raise Refusal(TOO_LARGE, f"the body is larger than the limit of {limit} bytes")

    async def body(self, lease: Lease, limit: int) -> bytes:
        return b"".join(await self.chunks(lease, limit))

    async def start_events(self, status: int) -> None:
        """Unless they have started."""
        if not self._is_events:
            self._is_events, self.status = True, status
            self.request_id()  # A failure may follow.
            headers = [*_EVENTS, *self.added_headers]
            await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def write(self, data: Any) -> None:
        """In pieces, so that what the client has not read stays here, where it is counted."""
        if (view := memoryview(data)).nbytes:
            view = view.cast("B")
            for start in range(0, len(view), _WRITE_SIZE):
                piece = bytes(view[start : start + _WRITE_SIZE])
                await self._send({"type": "http.response.body", "body": piece, "more_body": True})

    async def finish(self) -> None:
        await self._send({"type": "http.response.body", "body": b""})

    async def answer(
        self,
        body: bytes,
        headers: Sequence[Header] = JSON,
        status: int = 200,
        tensors: Sequence[Any] = (),
    ) -> None:
        size = len(body)
        for tensor in tensors:
            size += tensor.size
        headers = [*headers, *self.added_headers, (b"content-length", b"%d" % size)]
        self.status = status
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
        if size <= MAX_INLINE:
            body = b"".join([body, *tensors]) if tensors else body
            await self._send({"type": "http.response.body", "body": body})
            return
        for part in (body, *tensors):
            await self.write(part)
        await self.finish()

    async def answer_compressed(
        self, body: bytes, headers: Sequence[Header], tensors: Sequence[Any], lease: Lease
    ) -> None:
        """Answer in the coding that the client prefers."""
        if coding := compression.preferred_coding(self.headers[b"accept-encoding"]):
            headers = [*headers, (b"content-encoding", coding)]
            if len(body) + sum(tensor.size for tensor in tensors) > MAX_INLINE:
                body = await self._inference.convert(compression.compress, [body, *tensors], coding)
                lease.hold(len(body))
            else:
                body = compression.compress([body, *tensors], coding)
            tensors = ()
        await self.answer(body, headers, 200, tensors)

    def failure(self, error: Exception) -> tuple[int, bytes]:
        """The status and the body that tell of an error."""
        status, message = report(error, self.request_id())
        return status.http, json.encode({"error": message})

    async def fail(self, error: Exception) -> None:
        """Answer with an error, or end the events with one. Any other answer is left cut short."""
        # To a client that has left, a server may raise OSError from `send`.
        if self.status and isinstance(error, OSError):
            return
        status, body = self.failure(error)
        with contextlib.suppress(OSError):
            if self._is_events:
                await self.write(b"data: %b\n\n" % body)
                await self.finish()
            elif not self.status:
                await self.answer(body, status=status)

    async def cancel_on_disconnect(self, ticket: Ticket) -> None:
        while (await self.receive())["type"] != "http.disconnect":
            pass
        ticket.cancel(CancelledError(_CLIENT_LEFT))


class Watcher:
    """Keeps the `Departures` of the event loop that serves an application."""

    _departures: Departures | None = None

    def watch(self, ticket: Ticket, exchange: HttpExchange) -> Departures:
        loop = asyncio.get_running_loop()
        if (departures := self._departures) is None or departures.loop is not loop:
            departures = self._departures = Departures(loop)
        departures.add(ticket, exchange)
        return departures


class Departures:
    """Cancels the requests of one event loop whose clients have left.

    ASGI tells only a task that waits for the news, and a task costs as much as a small inference.
    So one timer looks now and then, and gives a task to each request that it finds twice.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._unseen: dict[Ticket, HttpExchange] = {}
        self._seen_once: dict[Ticket, HttpExchange] = {}
        self._watchers: dict[Ticket, asyncio.Task[None]] = {}
        self._timer: asyncio.TimerHandle | None = None

    def add(self, ticket: Ticket, exchange: HttpExchange) -> None:
        self._unseen[ticket] = exchange
        self._timer = self._timer or self.loop.call_later(_LOOK_SECONDS, self._look)

    def remove(self, ticket: Ticket) -> None:
        if not self._unseen.pop(ticket, None) and not self._seen_once.pop(ticket, None):
            self._watchers.pop(ticket).cancel()

    def _look(self) -> None:
        for ticket, exchange in self._seen_once.items():
            self._watchers[ticket] = self.loop.create_task(exchange.cancel_on_disconnect(ticket))
        self._seen_once, self._unseen = self._unseen, {}
        self._timer = self.loop.call_later(_LOOK_SECONDS, self._look) if self._seen_once else None
