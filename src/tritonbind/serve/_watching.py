"""Keeps a server's models in step with their files."""

import asyncio
import time
from collections.abc import Callable

from .. import Server, TritonError
from .._server import following
from .._server.catalog import Found, differ
from .._server.server import control_of
from ._app_files import AppFiles, BrokenApp, Stamps
from ._protocol.errors import logger

_LOOK_SECONDS = 0.2
# The share of a core that looking at a large repository may take.
_MOST_BUSY = 0.1
_STILL_SERVES = "; the last good version still serves"


async def poll(server: Server, interval: float) -> None:
    await _repeat(lambda: server.poll_model_repository(raise_on_error=True), lambda: interval)


class Reloader:
    """Reloads each model whose files change. A failed load leaves the last good one serving.

    With `follows_folders`, it also loads new folders. Otherwise the server's clients decide which
    models are loaded, and the others are left alone. It looks at the files again and again, since
    the kernel's events follow no link, and none come from a network file system.
    """

    def __init__(
        self,
        server: Server,
        say: Callable[[str], None],
        *,
        follows_folders: bool,
    ) -> None:
        self._server = server
        self._say = say
        self._follows_folders = follows_folders
        self._last_seen: dict[str, Found] = {}
        self._look_seconds = 0.0

    async def run(self) -> None:
        await _repeat(self._look, lambda: max(_LOOK_SECONDS, self._look_seconds / _MOST_BUSY))

    def _look(self) -> None:
        control, began = control_of(self._server), time.thread_time()
        changed = following.changes(control, finds_new_models=self._follows_folders)
        self._look_seconds = time.thread_time() - began
        # Files that are still being written wait for the next look.
        before, self._last_seen = self._last_seen, changed
        settled = {
            k: now for k, now in changed.items() if k in before and not differ(before[k], now)
        }
        if not settled:
            return
        outcomes = following.follow(control, settled, finds_new_models=self._follows_folders)
        for name, error in outcomes.items():
            self._say(_outcome(self._server, name, error, bool(settled.get(name, True))))


class AppReloader:
    """Imports the files anew when one of their modules changes, and replaces their models."""

    def __init__(self, server: Server, say: Callable[[str], None], files: AppFiles) -> None:
        self._server = server
        self._say = say
        self._files = files
        self._last_seen: Stamps = {}

    async def run(self) -> None:
        await _repeat(self._look, lambda: _LOOK_SECONDS)

    def _look(self) -> None:
        before, self._last_seen = self._last_seen, self._files.changes()
        # Files that are still being written wait for the next look.
        if not before or before != self._last_seen:
            return
        try:
            self._files.load()
        except BrokenApp as error:
            return self._say(
                f"Failed to load{_STILL_SERVES if self._files.served else ''}: {error}"
            )
        for name, failure in self._files.add_to(self._server):
            self._say(_outcome(self._server, name, failure, name in self._files.models))


def _outcome(server: Server, name: str, error: TritonError | None, is_present: bool) -> str:
    if error is None:
        return f"{'Loaded' if is_present else 'Unloaded'} {name}"
    return f"Failed to load {name}{_STILL_SERVES if server.model(name).ready() else ''}:\n{error}"


async def _repeat(look: Callable[[], None], pause: Callable[[], float]) -> None:
    """Nothing ends it. A problem is logged once, and so is its end."""
    problem = ""
    while True:
        await asyncio.sleep(pause())
        try:
            await asyncio.to_thread(look)
        except Exception as error:
            if str(error) != problem:
                logger.error("%s", error, exc_info=not isinstance(error, TritonError))
            problem = str(error)
        else:
            if problem:
                logger.warning("the repositories are followed again")
            problem = ""
