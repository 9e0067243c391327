"""Reading and answering one ASGI request, and noticing that its client has left."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping, Sequence
from typing import Any, TypeAlias

from ... import CancelledError
from .._protocol import compression, json
from .._protocol.errors import TOO_LARGE, Refusal, report
from .._protocol.headers import Headers
from .._service.inference import Ticket

Message: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Message]]
Send: TypeAlias = Callable[[Message], Awaitable[None]]
App: TypeAlias = Callable[[Message, Receive, Send], Awaitable[None]]
Header: TypeAlias = tuple[bytes, bytes]

JSON: list[Header] = [(b"content-type", b"application/json")]
_CLIENT_LEFT = "the client has left"
_LOOK_SECONDS = 0.05
# zlib releases the GIL, so a larger body is worth the trip to a thread.
_MAX_INLINE_COMPRESSION = 1 << 15


class Exchange:
    """A request and the means to answer it."""

    __slots__ = ("_limit", "headers", "receive", "send")

    def __init__(self, scope: Message, receive: Receive, send: Send, limit: int) -> None:
        self.headers: Headers = dict(scope["headers"])
        self.receive = receive
        self.send = send
        self._limit = limit

    async def chunks(self) -> list[bytes]:
        """The body, decompressed, in the pieces that it came in."""
        chunks: list[bytes] = []
        size, declared = 0, int(self.headers.get(b"content-length", 0))
        while size <= self._limit >= declared:
            message = await self.receive()
            if message["type"] == "http.disconnect":
                raise CancelledError(_CLIENT_LEFT)
            chunks.append(chunk := message.get("body", b""))
            size += len(chunk)
            if not message.get("more_body") and size <= self._limit:
                coding = self.headers.get(b"content-encoding")
                return await self._inflated(chunks, coding.lower()) if coding else chunks
        raise Refusal(TOO_LARGE, f"the body is larger than the limit of {self._limit} bytes")

    async def _inflated(self, chunks: list[bytes], coding: bytes) -> list[bytes]:
        if coding == b"identity":
            return chunks
        return [await asyncio.to_thread(compression.decompress, chunks, coding, self._limit)]

    async def body(self) -> bytes:
        return b"".join(await self.chunks())

    async def answer(
        self, body: bytes, headers: Sequence[Header] = JSON, status: int = 200
    ) -> None:
        headers = [*headers, (b"content-length", b"%d" % len(body))]
        await self.send({"type": "http.response.start", "status": status, "headers": headers})
        await self.send({"type": "http.response.body", "body": body})

    async def answer_compressed(self, body: bytes, headers: Sequence[Header]) -> None:
        """Answer in the coding that the client prefers."""
        if coding := compression.preferred_coding(self.headers[b"accept-encoding"]):
            headers = [*headers, (b"content-encoding", coding)]
            if len(body) > _MAX_INLINE_COMPRESSION:
                body = await asyncio.to_thread(compression.compress, body, coding)
            else:
                body = compression.compress(body, coding)
        await self.answer(body, headers)

    async def fail(self, error: Exception) -> None:
        status, message = report(error)
        await self.answer(json.encode({"error": message}), status=status.http)

    async def cancel_on_disconnect(self, ticket: Ticket) -> None:
        while (await self.receive())["type"] != "http.disconnect":
            pass
        ticket.cancel(CancelledError(_CLIENT_LEFT))


class Departures:
    """Cancels the requests of one event loop whose clients have left.

    ASGI tells only a task that waits for the news, and a task costs as much as a small inference.
    So one timer looks now and then, and gives a task to each request that it finds twice.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._unseen: dict[Ticket, Exchange] = {}
        self._seen_once: dict[Ticket, Exchange] = {}
        self._watchers: dict[Ticket, asyncio.Task[None]] = {}
        self._timer: asyncio.TimerHandle | None = None

    def add(self, ticket: Ticket, exchange: Exchange) -> None:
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
