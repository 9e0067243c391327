"""What one worker may ask of the host. Each call runs on a thread that serves only that worker."""

from __future__ import annotations

import contextlib
import itertools
from typing import Any

from _tritonbind_model.data import Raw
from _tritonbind_model.port import Call, Host, Replies, Served, platform
from _tritonbind_model.wire.peer import CLOSED, Packed, PackedReply, Peer

from .... import _native, capi
from ...._aio.loop_thread import LoopThread
from ...._aio.wakeup import readable


class _FullStream:
    def __init__(self, stream: _native.ChannelEnd) -> None:
        self._stream = stream

    async def wait(self) -> None:
        await readable(self._stream)


class Services:
    """Holds the requests, calls and metrics that the worker knows by a key."""

    def __init__(self, peer: Peer, host: Host) -> None:
        self.keys = itertools.count(1)
        self.requests: dict[int, Served] = {}
        self.responses_sent = 0
        self._objects: dict[int, Any] = {}
        self._peer = peer
        self._host = host
        self._loop: LoopThread | None = None
        self.log = platform().log
        self.load, self.unload, self.config = host.load, host.unload, host.config
        self.is_ready, self.is_stopping = host.is_ready, host.is_stopping

    def close(self) -> None:
        """Cancel the worker's calls, and withdraw its metrics."""
        for each in self._objects.copy().values():
            if hasattr(each, "cancel"):
                each.cancel()
        self._objects.clear()
        if self._loop is not None:
            self._loop.close()

    def drop(self, key: int) -> None:
        self.requests.pop(key, None)
        self._objects.pop(key, None)

    def send(self, key: int, packed: PackedReply | None, is_final: bool) -> bool:
        """Tells whether the request was cancelled."""
        reply = packed and self._peer.borrow(packed)
        if (served := self.requests.get(key)) is None:
            raise capi.InvalidArgumentError(CLOSED)
        served.send(reply, is_final)
        self.responses_sent += 1
        if is_final:
            self.requests.pop(key, None)
        return served.is_cancelled()

    def send_paced(self, key: int, packed: PackedReply | None) -> int:
        """Never waits for the client. Gives a key to `watch` if its stream is now full, else 0."""
        stream = _native.call_paced(lambda: self.send(key, packed, False))
        return 0 if stream is None else self._hold(_FullStream(stream))

    def inputs(self, key: int) -> Packed:
        return self._peer.pack(self.requests[key].take_inputs(Raw))

    def is_open(self, key: int) -> bool:
        return (served := self.requests.get(key)) is not None and served.is_open

    def is_cancelled(self, key: int) -> bool:
        return (served := self.requests.get(key)) is not None and served.is_cancelled()

    def reschedule(self, key: int, wanted: bool) -> None:
        if served := self.requests.get(key):
            served.wants_reschedule = wanted

    def call(self, fields: list[Any], inputs: Packed, parent: int, decoupled: bool) -> int:
        views, call = self._peer.unpack(inputs), Call(*fields)
        call.outputs = set(call.outputs)
        return self._hold(self._host.call(call, views, self.requests.get(parent), decoupled, True))

    def take(self, key: int) -> tuple[PackedReply | None, bool]:
        reply, is_last = self._objects[key].take() if key in self._objects else (None, True)
        if is_last:
            self.drop(key)
        return reply and self._peer.pack_reply(reply), is_last

    def watch(self, key: int, token: int) -> None:
        async def wake_when_ready(replies: Replies | None) -> None:
            if replies is not None:
                await replies.wait()
            self._peer.tell("wake", token)

        self._loop = self._loop or LoopThread("tritonbind-calls")
        self._loop.start(wake_when_ready(self._objects.get(key)))

    def cancel(self, key: int) -> None:
        with contextlib.suppress(KeyError):
            self._objects[key].cancel()

    def metric_family(self, kind: int, name: str, description: str) -> int:
        return self._hold(platform().metric_family(kind, name, description))

    def metric(self, family: int, labels: dict[str, str], buckets: list[float] | None) -> int:
        return self._hold(platform().metric(self._objects[family], labels, buckets))

    def metric_value(self, key: int) -> float:
        return float(self._objects[key].value)

    def update_metric(self, key: int, method: str, value: float) -> None:
        getattr(self._objects[key], method)(value)

    def _hold(self, value: object) -> int:
        key = next(self.keys)
        self._objects[key] = value
        return key
