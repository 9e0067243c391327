"""What uvicorn takes for a socket: one that joins small writes."""

from __future__ import annotations

import asyncio

_MAX_CORKED = 1 << 16


class Cork:
    """Holds the small writes of a listener's connections until the next turn of the event loop.

    uvicorn writes a head and a body apart, and a packet is a tenth of a small request's cost.
    The answers of one turn also leave in a row, which wakes their reader once and not for each.
    """

    def __init__(self) -> None:
        self.requests_in_flight = 0
        self._held: list[CorkedTransport] = []

    def hold(self, transport: CorkedTransport) -> None:
        if not self._held:
            asyncio.get_running_loop().call_soon(self.release)
        self._held.append(transport)

    def release(self) -> None:
        held, self._held = self._held, []
        for transport in held:
            transport.flush()


class CorkedTransport:
    def __init__(self, transport: asyncio.Transport, cork: Cork) -> None:
        self._transport = transport
        self._cork = cork
        self._parts: list[bytes] = []
        self._corked = 0
        self._is_paused = False
        self.is_full = False
        self.written = 0
        self.abort = transport.abort
        self.is_closing = transport.is_closing
        self.get_write_buffer_size = transport.get_write_buffer_size

    def __getattr__(self, name: str) -> object:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        parts, cork = self._parts, self._cork
        parts.append(data)
        self._corked += len(data)
        if self._corked > _MAX_CORKED:
            self.flush()
        elif len(parts) == 1:
            cork.hold(self)
        elif cork.requests_in_flight == 1 and parts[-2].startswith(b"HTTP/"):
            cork.release()  # No other answer can follow, so this one need not wait for our books.

    def has_unsent(self) -> bool:
        return bool(self._parts or self.get_write_buffer_size())

    def close(self) -> None:
        self.flush()
        self._transport.close()

    def flush(self) -> None:
        self.written += self._corked
        parts, self._parts, self._corked = self._parts, [], 0
        if parts and not self.is_closing():
            self._transport.writelines(parts)

    def pause_reading(self) -> None:
        self._read_unless(True, self.is_full)

    def resume_reading(self) -> None:
        self._read_unless(False, self.is_full)

    def set_full(self, is_full: bool) -> None:
        """Stop reading, whatever uvicorn says."""
        self._read_unless(self._is_paused, is_full)

    def _read_unless(self, is_paused: bool, is_full: bool) -> None:
        was_stopped, is_stopped = self._is_paused or self.is_full, is_paused or is_full
        self._is_paused, self.is_full = is_paused, is_full
        if is_stopped != was_stopped and not self.is_closing():
            (self._transport.pause_reading if is_stopped else self._transport.resume_reading)()
