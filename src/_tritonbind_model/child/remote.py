"""The port as a worker meets it. Each object stands for one that `services` holds in the host."""

from __future__ import annotations

import asyncio
import contextvars
import dataclasses
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

from ..data import Raw
from ..enums import ErrorCode
from ..failure import Failure
from ..port import Call, Details, NamedData, Reply, Served
from ..wire.line import Gone
from ..wire.peer import CLOSED, Packed, PackedReply, Peer, plain
from .main_loop import MainLoop

# Set within `send_paced`.
_full_streams: contextvars.ContextVar[list[RemoteReplies] | None] = contextvars.ContextVar(
    "full_streams", default=None
)


class Handle:
    """Keeps an object of the host's alive."""

    __slots__ = ("_host", "_peer", "key")

    def __init__(self, host: RemoteHost, key: int) -> None:
        self._host, self._peer = host, host.peer
        self.key = key
        """Zero once the host has let go of the object by itself."""

    def __del__(self) -> None:
        if self.key:
            self._peer.tell("drop", self.key)


class RemoteHost:
    """A `Host`, and the worker's `Platform`."""

    def __init__(self, peer: Peer) -> None:
        self.peer = peer
        self.waiting: dict[int, Callable[[], object]] = {}
        self.tokens = itertools.count()
        self.loop = MainLoop()
        self._pid = os.getpid()

    def ask(self, method: str, *arguments: object) -> Any:
        """Call the host with values that are plain already."""
        if self._pid != os.getpid():
            raise Failure("a child of a worker cannot use its server", ErrorCode.UNAVAILABLE)
        try:
            return self.peer.ask(method, *arguments)
        except Gone:
            raise Failure(
                "the server's process has stopped answering", ErrorCode.UNAVAILABLE
            ) from None

    def request(self, method: str, *arguments: object) -> Any:
        """Call the host with a model's values."""
        return self.ask(method, *plain(arguments))

    def call(
        self, call: Call, inputs: NamedData, parent: Served | None, decoupled: bool, lends: bool
    ) -> RemoteReplies:
        # A worker cannot read GPU memory, so the preference for it stays behind.
        fields = plain(list(vars(dataclasses.replace(call, output_memory=None)).values()))
        parent_key = parent.key if isinstance(parent, RemoteServed) else 0
        key = self.ask("call", fields, self.peer.pack(inputs), parent_key, bool(decoupled))
        return RemoteReplies(self, key)

    def load(self, name: str, config: str, files: Mapping[str, bytes] | None) -> None:
        self.request("load", name, config, files)

    def unload(self, name: str, with_dependents: bool) -> None:
        self.request("unload", name, with_dependents)

    def config(self, name: str, version: int) -> Any:
        return self.request("config", name, version)

    def is_ready(self, name: str, version: int) -> bool:
        return bool(self.request("is_ready", name, version))

    async def send_paced(self, send: Callable[[], object]) -> None:
        full_streams: list[RemoteReplies] = []
        token = _full_streams.set(full_streams)
        try:
            send()
        finally:
            _full_streams.reset(token)
        for stream in full_streams:
            await stream.wait()

    def is_stopping(self) -> bool:
        return bool(self.ask("is_stopping"))

    def log(self, level: int, file: str, line: int, message: str) -> None:
        self.request("log", level, file, line, message)

    def metric_family(self, kind: int, name: str, description: str) -> Handle:
        return Handle(self, self.request("metric_family", kind, name, description))

    def metric(
        self, family: Handle, labels: Mapping[str, str] | None, buckets: Iterable[float] | None
    ) -> RemoteSeries:
        bounds = None if buckets is None else list(buckets)
        return RemoteSeries(self, self.request("metric", family.key, labels, bounds))

    def from_gpu(self, source: object) -> NoReturn:
        advice = "copy it there, or use python_backend='in_process'"
        raise Failure(
            f"a worker takes only tensors in host memory: {advice}", ErrorCode.UNSUPPORTED
        )

    def open_loop(self, name: str) -> MainLoop:
        return self.loop


class RemoteSeries(Handle):
    """A `Series`."""

    @property
    def value(self) -> float:
        return float(self._host.request("metric_value", self.key))

    def increment(self, value: float) -> None:
        self._host.request("update_metric", self.key, "increment", value)

    def set_value(self, value: float) -> None:
        self._host.request("update_metric", self.key, "set_value", value)

    def observe(self, value: float) -> None:
        self._host.request("update_metric", self.key, "observe", value)


class RemoteReplies(Handle):
    """The `Replies` of a call."""

    def take(self) -> tuple[Reply | None, bool]:
        packed, is_last = self._host.ask("take", self.key)
        if is_last:
            self.key = 0
        return packed and self._peer.unpack_reply(packed), is_last

    async def wait(self) -> None:
        loop, ready, token = asyncio.get_running_loop(), asyncio.Event(), next(self._host.tokens)
        self._host.waiting[token] = lambda: loop.call_soon_threadsafe(ready.set)
        try:
            self._peer.tell("watch", self.key, token)
            await ready.wait()
        finally:
            del self._host.waiting[token]

    def cancel(self) -> None:
        self._peer.tell("cancel", self.key)


class RemoteServed(Handle):
    """A `Served` request."""

    __slots__ = ("_details", "_inputs", "_reschedules", "_was_cancelled", "answers")

    def __init__(
        self,
        host: RemoteHost,
        answers: list[tuple[int, PackedReply]],
        key: int,
        inputs: Packed,
        details: Details,
    ) -> None:
        self._peer, self.key, self._host = host.peer, key, host
        self._inputs: NamedData | None = host.peer.unpack(inputs)
        self._details = details
        self._reschedules = self._was_cancelled = False
        self.answers: list[tuple[int, PackedReply]] | None = answers
        """What goes back with the end of `execute`; None after that."""

    @property
    def wants_reschedule(self) -> bool:
        return self._reschedules

    @wants_reschedule.setter
    def wants_reschedule(self, wanted: bool) -> None:
        self._host.ask("reschedule", self.key, wanted)
        self._reschedules = wanted

    @property
    def is_open(self) -> bool:
        return bool(self.key and self._host.ask("is_open", self.key))

    def details(self) -> Details:
        return self._details

    def take_inputs(self, raw_type: type[Raw]) -> NamedData:
        inputs, self._inputs = self._inputs, None
        return self._peer.unpack(self._host.ask("inputs", self.key)) if inputs is None else inputs

    def answer(self, reply: Reply, cause: object = None) -> None:
        if self.answers is None or not self.key or threading.get_ident() != _MAIN_THREAD:
            return self.send(reply, True)
        self.answers.append((self.key, self._peer.pack_reply(reply)))
        self.key = 0

    def send(self, reply: Reply | None, is_final: bool) -> None:
        if not (key := self.key):
            raise Failure(CLOSED)
        packed = reply and self._peer.pack_reply(reply)
        if not is_final and (full_streams := _full_streams.get()) is not None:
            if stream := self._host.ask("send_paced", key, packed):
                full_streams.append(RemoteReplies(self._host, stream))
            return
        self._was_cancelled |= self._host.ask("send", key, packed, is_final)
        if is_final:
            self.key = 0

    def is_cancelled(self) -> bool:
        if self.key and not self._was_cancelled:
            self._was_cancelled = self._host.ask("is_cancelled", self.key)
        return self._was_cancelled


_MAIN_THREAD = threading.main_thread().ident
