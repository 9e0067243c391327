"""Sends Triton's one, process-wide log to wherever each running server asked for it.

Triton writes straight to the file or the streams when that serves everyone. Otherwise, and while
models load, the log goes through a spool.
"""

import contextlib
import dataclasses
import logging
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from typing import Any, Protocol

from .. import _exit, _native, capi
from .._arguments import naming_option, to_enum, to_integer, to_switch
from .._tensor import cuda
from ..capi import LogFormat, LogLevel
from .delivery import (
    LOGGING_LEVELS,
    Delivery,
    Listener,
    LogCallback,
    callback_listener,
    logger_listener,
)
from .records import Record
from .spool import Spool

_STREAMS = ""
_BY_SEVERITY = (LogLevel.ERROR, LogLevel.WARN, LogLevel.INFO)
_MAX_CAPTURED = 1000
# What a CUDA build of the core says, by source file, merely because there is no GPU.
_NO_GPU_MESSAGES = {
    "server.cc": ("CudaDriverHelper has not been initialized", "unable to get number of CUDA"),
    "pinned_memory_manager.cc": ("Unable to allocate pinned system memory",),
    "ensemble_scheduler.cc": ("unable to create stream for",),
}
# It logs this as an error for a load with a config, if the model's folder has none.
_HARMLESS_MESSAGE = "Failed to set config modification time"


def log(level: LogLevel | str, message: str) -> None:
    """Write a message to Triton's log, under the caller's file and line."""
    caller = sys._getframe(1)
    level = to_enum(LogLevel, level, "level")
    capi.log_message(level, caller.f_code.co_filename, caller.f_lineno, message)


class LogSettings(Protocol):
    """The log's share of a server's options, as users gave them."""

    log_file: Any
    log_format: Any
    log_verbose: int
    log_error: bool
    log_warn: bool
    log_info: bool
    log_callback: LogCallback | None
    logger: logging.Logger | None


@dataclasses.dataclass(eq=False)
class Capture:
    """The errors that were logged during a block, by anything in the process."""

    errors: list[Record] = dataclasses.field(default_factory=list)


class Route:
    """The levels that one server asked for, and where they go."""

    def __init__(self, options: LogSettings, server: object) -> None:
        self.server = weakref.ref(server)
        self.format = to_enum(LogFormat, options.log_format, "log_format")
        self.verbosity = to_integer(_number(options.log_verbose), "log_verbose", maximum=2**31 - 1)
        switches = [
            to_switch(getattr(options, name), name)
            for name in ("log_error", "log_warn", "log_info")
        ]
        # Each level brings the more severe ones with it.
        self.levels = {
            level for i, level in enumerate(_BY_SEVERITY) if self.verbosity or any(switches[i:])
        }
        self.listeners: list[tuple[Listener, set[LogLevel]]] = []
        if (callback := options.log_callback) is not None:
            if not callable(callback):
                raise TypeError(f"log_callback must be callable, not {callback!r}")
            self.listeners.append((callback_listener(callback), self.levels))
        if (logger := options.logger) is not None:
            if not isinstance(logger, logging.Logger):
                raise TypeError(f"logger must be a logging.Logger, not {logger!r}")
            enabled = {level for level, n in LOGGING_LEVELS.items() if logger.isEnabledFor(n)}
            self.listeners.append((logger_listener(logger), self.levels | enabled))
        self.file = None if self.listeners else _STREAMS
        if options.log_file is not None and options.log_file != _STREAMS:
            with naming_option("log_file"):
                self.file = os.path.abspath(options.log_file)
                try:
                    open(self.file, "ab").close()
                except OSError as error:
                    raise capi.InternalError(str(error)) from None


def _number(value: object) -> object:
    return int(value) if isinstance(value, bool) else value


class _Router:
    def __init__(self) -> None:
        # Users' code never runs under this lock, save for signal handlers.
        self._lock = threading.RLock()
        self._pid = os.getpid()
        self._routes: list[Route] = []
        self._captures: set[Capture] = set()
        self._spool: Spool | None = None
        self._delivery: Delivery | None = None
        self._is_spooling = False
        self._has_gpu = False

    def add(self, route: Route) -> None:
        """Start to serve a route."""
        with self._changing():
            self._routes.append(route)
            if route.listeners and self._delivery is None:
                self._delivery = Delivery()

    def remove(self, route: Route) -> None:
        """Deliver what was logged so far, and end a route."""
        if self._pid != os.getpid():
            return
        with self._changing():
            self._routes = [other for other in self._routes if other is not route]
        if route.listeners and self._delivery is not None:
            self._delivery.flush()

    def remove_all(self) -> None:
        """Deliver the last records of the servers that were stopped at exit."""
        for route in self._routes:
            self.remove(route)

    @contextlib.contextmanager
    def capture_errors(self) -> Iterator[Capture]:
        """Collect errors, whatever the options. They are all there after the block."""
        capture = Capture()
        try:
            with self._changing():
                self._captures.add(capture)
            yield capture
        finally:
            with self._changing():
                self._captures.discard(capture)

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        if self._pid != os.getpid() and self._spool is not None:
            # The spool is shared with the parent, and capi refuses whatever comes next.
            yield
            return
        with self._lock:
            self._pid = os.getpid()
            self._collect()
            self._routes = [route for route in self._routes if route.server() is not None]
            yield
            self._configure()

    def _configure(self) -> None:
        routes = self._routes
        writers = [route for route in routes if route.file is not None and route.levels]
        outputs = {(route.file or _STREAMS, frozenset(route.levels)) for route in writers}
        levels = {level for route in writers for level in route.levels}
        levels.update(*(wanted for route in routes for _, wanted in route.listeners))
        if self._captures:
            levels.add(LogLevel.ERROR)
        needs_spool = self._captures or len(outputs) > 1 or any(r.listeners for r in routes)
        with _native.bare_server_options() as options:
            # Levels that only the spool may see are on only while Triton writes to it.
            if needs_spool and not self._is_spooling:
                options.set_log_file(self._open_spool().path)
                self._is_spooling = True
            options.set_log_error(LogLevel.ERROR in levels)
            options.set_log_warn(LogLevel.WARN in levels)
            options.set_log_info(LogLevel.INFO in levels)
            options.set_log_verbose(max((route.verbosity for route in routes), default=0))
            options.set_log_format(writers[-1].format if writers else LogFormat.DEFAULT)
            if not needs_spool:
                file = outputs.pop()[0] if outputs else _STREAMS
                # Triton keeps its present file if it cannot open this one.
                with contextlib.suppress(capi.TritonError):
                    if self._is_spooling:
                        self._collect(then_write_to=file)
                        self._is_spooling = False
                    else:
                        options.set_log_file(file)

    def _open_spool(self) -> Spool:
        if self._spool is None:
            self._has_gpu = cuda.device_count() > 0
            self._spool = Spool()
            reader = threading.Thread(
                target=self._watch, args=[self._spool], name="tritonbind-log-in", daemon=True
            )
            reader.start()
            _exit.idle_threads.append(reader)
        return self._spool

    def _watch(self, spool: Spool) -> None:
        while True:
            spool.wait()
            # With no descriptor to spare, Triton cannot change files: the next message tries again.
            with self._lock, contextlib.suppress(capi.TritonError):
                self._collect()

    def _collect(self, then_write_to: str | None = None) -> None:
        if self._spool is None or not self._is_spooling:
            return
        records = [r for r in self._spool.take(then_write_to) if not _is_noise(r, self._has_gpu)]
        if not records:
            return
        for capture in self._captures:
            capture.errors.extend(record for record in records if record.level == LogLevel.ERROR)
            del capture.errors[:-_MAX_CAPTURED]
        files: dict[str, set[LogLevel]] = {}
        for route in self._routes:
            if route.file is not None:
                files.setdefault(route.file, set()).update(route.levels)
            for listener, levels in route.listeners:
                for record in records:
                    if record.level in levels and self._delivery is not None:
                        self._delivery.put(listener, record)
        for file, levels in files.items():
            _write(file, [record for record in records if record.level in levels])


def _is_noise(record: Record, has_gpu: bool) -> bool:
    about_gpu = () if has_gpu else _NO_GPU_MESSAGES.get(record.filename, ())
    return record.message.startswith((_HARMLESS_MESSAGE, *about_gpu))


def _write(file: str, records: list[Record]) -> None:
    """Write as Triton would have, which also ignores a full disk or a closed stream."""
    with contextlib.suppress(OSError):
        if file == _STREAMS:
            for record in records:
                with open(1 if record.level == LogLevel.INFO else 2, "wb", closefd=False) as stream:
                    stream.write(record.text)
        elif records:
            with open(file, "ab") as output:
                output.writelines(record.text for record in records)


router = _Router()
_exit.after_servers_stop.append(router.remove_all)
