"""Hands log records to users' code, on a thread that nothing else waits for."""

import logging
import sys
import threading
from collections import deque
from collections.abc import Callable
from typing import TypeAlias

from ..capi import LogLevel
from .records import Record

LogCallback: TypeAlias = Callable[[LogLevel, str, int, int, str], object]
Listener = Callable[[Record], object]

LOGGING_LEVELS = {
    LogLevel.ERROR: logging.ERROR,
    LogLevel.WARN: logging.WARNING,
    LogLevel.INFO: logging.INFO,
}
MAX_BACKLOG_BYTES = 16 << 20
_STALL_SECONDS = 0.5


def callback_listener(callback: LogCallback) -> Listener:
    """Adapt a `log_callback`."""
    return lambda record: callback(*record[:5])


def logger_listener(logger: logging.Logger) -> Listener:
    """Adapt a logger, so that its records carry Triton's file, line and time."""

    def emit(record: Record) -> None:
        level = LOGGING_LEVELS[record.level]
        if not logger.isEnabledFor(level):
            return
        entry = logger.makeRecord(
            logger.name, level, record.filename, record.line, record.message, (), None
        )
        created = record.timestamp_us / 1e6
        entry.relativeCreated += (created - entry.created) * 1000
        entry.created, entry.msecs = created, record.timestamp_us // 1000 % 1000
        logger.handle(entry)

    return emit


class Delivery:
    """A bounded queue of records and the thread that empties it."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._backlog: deque[tuple[Listener, Record]] = deque()
        self._backlog_bytes = 0
        self._delivered = 0
        self._dropped: dict[Listener, int] = {}
        self._thread = threading.Thread(target=self._run, name="tritonbind-log-out", daemon=True)
        self._thread.start()

    def put(self, listener: Listener, record: Record) -> None:
        """Queue a record, or count it as dropped if the listeners are too far behind."""
        with self._changed:
            if self._backlog_bytes < MAX_BACKLOG_BYTES:
                self._append(listener, record)
            else:
                self._dropped[listener] = self._dropped.get(listener, 0) + 1

    def flush(self) -> None:
        """Wait for the records so far, unless a listener is stuck: it may be waiting for us."""
        if threading.current_thread() is self._thread:
            return
        with self._changed:
            self._report_drops()
            goal = self._delivered + len(self._backlog)
            while self._delivered < goal and self._changed.wait(_STALL_SECONDS):
                pass

    def _append(self, listener: Listener, record: Record) -> None:
        self._backlog.append((listener, record))
        self._backlog_bytes += len(record.text)
        if len(self._backlog) == 1:
            self._changed.notify_all()

    def _report_drops(self) -> None:
        while self._dropped:
            listener, count = self._dropped.popitem()
            self._append(listener, Record.warning(f"{count} log records came too fast to deliver"))

    def _run(self) -> None:
        while True:
            self._deliver_one()

    def _deliver_one(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._backlog)
            listener, record = self._backlog[0]
        try:
            listener(record)
        except BaseException:
            threading.excepthook(threading.ExceptHookArgs((*sys.exc_info(), self._thread)))
        with self._changed:
            self._backlog.popleft()
            self._backlog_bytes -= len(record.text)
            self._delivered += 1
            if not self._backlog:
                self._report_drops()
            self._changed.notify_all()
