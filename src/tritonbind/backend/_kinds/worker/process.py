"""One life of a worker, as the host sees it."""

from __future__ import annotations

import collections
import contextlib
import fcntl
import io
import os
import re
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from _tritonbind_model import child
from _tritonbind_model.error_text import with_details
from _tritonbind_model.failure import code_of
from _tritonbind_model.port import Host, Served
from _tritonbind_model.runner import fail
from _tritonbind_model.wire.line import Gone, PipeLine, keep_from_children
from _tritonbind_model.wire.peer import Peer

from .... import capi
from ...._memory_file import memory_file
from ..errors import to_exception
from .dispatch import Batch, Dispatcher
from .environment import Environment
from .services import Services

_BOOT = Path(child.__file__).with_name("boot.py")
_SECONDS_BETWEEN_CHECKS = 0.1
_SECONDS_TO_EXIT = 1.0
_LONGEST_LAST_WORDS = 2**14


class Process:
    """A worker, and a thread that watches it. `check` runs there often, and `on_end` once."""

    def __init__(self, model_name: str, environment: Environment, host: Host) -> None:
        self.check: Callable[[Process], None] = lambda _: None
        self.on_end: Callable[[Process], None] = lambda _: None
        self.failure: capi.TritonError | None = None
        """What became of it, once it has ended."""
        self.abilities: list[str] | None = None
        """The model's optional methods, once it has been initialised."""
        self.is_finalizing = False
        self._model_name = model_name
        self._verdict: tuple[type[capi.TritonError], str] | None = None
        self._kill_at = float("inf")
        self._calls = 0
        self._turn = threading.Lock()
        self._ended = threading.Event()
        self._spawn(environment)
        self._services = self._peer.handler = Services(self._peer, host)
        self._dispatcher = Dispatcher(
            model_name, self._peer, self._services, *self._lines, self._far_calls
        )
        threading.Thread(target=self._watch, name="tritonbind-worker", daemon=True).start()

    @property
    def is_busy(self) -> bool:
        """Whether the host waits for something of it."""
        if self._turn.locked() or self.is_finalizing:
            return True
        return any(served.is_open for served in self.requests())

    @property
    def progress(self) -> int:
        """Rises with each method that returns, and each response."""
        return self._calls + self._dispatcher.batches_done + self._services.responses_sent

    @property
    def executing_since(self) -> float | None:
        return self._dispatcher.executing_since

    def requests(self) -> list[Served]:
        return list(self._services.requests.values())

    def ask(self, method: str, *arguments: object) -> Any:
        """Call a method on the worker's main thread."""
        main = self._lines[0]
        with self._turn, contextlib.suppress(Gone):
            self._peer.stir()
            self._peer.begin_call(main, method, *arguments)
            result = self._peer.end_call(main)
            self._calls += 1
            return result
        raise self._final_failure()

    def ask_aside(self, method: str, timeout: float) -> None:
        """Call a method on another of its threads."""
        try:
            self._peer.ask(method, timeout=timeout)
        except (Gone, TimeoutError):
            message = f"the worker of model {self._model_name!r} did not answer in {timeout} s"
            raise capi.UnavailableError(message) from None

    def execute(self, batches: collections.deque[Batch]) -> bool:
        """Run batches in turn. False if it has ended; those that it never began are then left."""
        try:
            with self._turn:
                self._peer.stir()
                self._dispatcher.run(batches)
        except Gone:
            self._final_failure()
            return False
        return True

    def end(self, error_type: type[capi.TritonError], reason: str) -> None:
        """Have it write down where it is, and die."""
        if self._verdict is None:
            self._verdict = error_type, reason
            self._kill_soon()
            self._process.send_signal(signal.SIGRTMAX)

    def finalize(self) -> None:
        """Have the model finalised, and wait for the exit. Raise if either was cut short."""
        self.is_finalizing = True
        self.ask("finalize")
        self.wait()
        if self._verdict is not None:
            raise self._final_failure()

    def kill(self) -> None:
        self._kill_soon()
        self._process.kill()
        self.wait()

    def wait(self) -> None:
        self._ended.wait()

    def _kill_soon(self) -> None:
        self._kill_at = min(self._kill_at, time.monotonic() + _SECONDS_TO_EXIT)
        self._peer.stir()

    def _final_failure(self) -> capi.TritonError:
        self._kill_soon()
        self._ended.wait()
        assert self.failure is not None
        return type(self.failure)(*self.failure.args)

    def _spawn(self, environment: Environment) -> None:
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:

            def opened(stack: contextlib.ExitStack, descriptor: int, mode: str) -> io.FileIO:
                return stack.enter_context(io.FileIO(descriptor, mode))

            def pipe(to: contextlib.ExitStack, source: contextlib.ExitStack) -> list[io.FileIO]:
                reader, writer = os.pipe()
                return [opened(to, reader, "r"), opened(source, writer, "w")]

            self._last_words = opened(ours, memory_file("tritonbind-traceback"), "r+")
            lifeline, self._lifeline = pipe(theirs, ours)
            keep_from_children(self._lifeline)
            control, far_control = socket.socketpair(type=socket.SOCK_SEQPACKET)
            ours.enter_context(control).setblocking(True)
            theirs.enter_context(far_control)
            # We keep the worker's end too: a write then raises no SIGPIPE, and can be found unread.
            self._far_calls, calls = pipe(ours, ours)
            keep_from_children(self._far_calls)
            (answers, far_answers), (early, far_early) = pipe(ours, theirs), pipe(ours, theirs)
            bell, far_bell = pipe(ours, theirs)
            self._pipes = self._far_calls, calls, answers, early, bell
            inbox, outbox = (opened(theirs, memory_file("tritonbind"), "r+") for _ in range(2))
            pipes = [self._last_words, lifeline, self._far_calls, far_answers, far_early, far_bell]
            descriptors = [each.fileno() for each in (*pipes, inbox, outbox)]
            descriptors.append(far_control.fileno())
            search_path = os.pathsep.join(environment.search_path)
            self._peer = Peer(
                control, os.dup(outbox.fileno()), os.dup(inbox.fileno()), to_exception
            )
            self._lines = (
                PipeLine(answers, calls, is_host=True),
                PipeLine(early, None, is_host=True),
                PipeLine(bell, None, is_host=True),
            )
            # In a session of its own, a terminal's Ctrl-C does not reach it.
            self._process = subprocess.Popen(
                [*environment.command, "-u", _BOOT, search_path, *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                env=environment.variables,
                pass_fds=descriptors,
                start_new_session=True,
            )
            # When the pipe closes, as it does however the host ends, the kernel kills the worker's
            # whole group. That needs nothing of a worker that is stuck.
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -self._process.pid)
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
            ours.pop_all()

    def _watch(self) -> None:
        try:
            next_check = 0.0
            while self._peer.listen(_SECONDS_BETWEEN_CHECKS):
                if (now := time.monotonic()) < next_check:
                    continue
                # A process that the model has started may hold the sockets open.
                if now > self._kill_at or self._process.poll() is not None:
                    break
                next_check = now + _SECONDS_BETWEEN_CHECKS / 2
                if self.is_busy or self._verdict:
                    self._peer.stir()
                self.check(self)
        finally:
            self._bury()

    def _bury(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        status = self._process.wait()
        error_type, reason = self._verdict or (capi.InternalError, _fate(status))
        with self._last_words, self._lifeline:
            words = _trimmed(os.pread(self._last_words.fileno(), _LONGEST_LAST_WORDS, 0))
        summary = f"the worker of model {self._model_name!r} {reason}"
        self.failure = error_type(with_details(summary, words))
        for line in self._lines:
            line.interrupt()
        # By its turn, whoever was calling has taken the answers that came, and the unbegun batches.
        with self._turn:
            self._peer.close()
            for end in self._pipes:
                end.close()
        try:
            self.on_end(self)
            if still_open := [served for served in self.requests() if served.is_open]:
                fail(still_open, code_of(self.failure), str(self.failure))
            self._services.requests.clear()
            self._services.close()
        finally:
            self._peer.handler = None
            self.check = self.on_end = lambda _: None
            self._ended.set()


def _fate(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    names = {each.value: each.name for each in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"


def _trimmed(last_words: bytes) -> str:
    """Leave out the threads that only wait for the host, and the list of extension modules."""
    noise = re.compile(r'Thread .*\n.*/peer\.py", line \d+ in (listen|_receive)|Extension modules')
    blocks = last_words.decode(errors="backslashreplace").split("\n\n")
    return "\n\n".join(block for block in blocks if not noise.match(block))
