"""Keeps a server's models in step with their folders."""

import asyncio
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import watchfiles

from .. import Server, TritonError
from ._protocol.errors import logger


async def poll(server: Server, interval: float) -> None:
    """A broken config fails every poll, and is logged once."""
    last_problem = ""
    while True:
        await asyncio.sleep(interval)
        try:
            await asyncio.to_thread(server.poll_model_repository, raise_on_error=True)
            last_problem = ""
        except TritonError as error:
            if str(error) != last_problem:
                logger.error("%s", error)
            last_problem = str(error)


class Reloader:
    """Reloads each model whose files change. A failed load leaves the last good one serving.

    With `follows_folders`, it also loads new folders. Otherwise the server's clients decide which
    models are loaded, and the others are left alone.
    """

    def __init__(
        self,
        server: Server,
        repositories: Sequence[str],
        say: Callable[[str], None],
        *,
        follows_folders: bool,
    ) -> None:
        self._server = server
        self._repositories = [Path(each).resolve() for each in repositories]
        self._say = say
        self._follows_folders = follows_folders
        self.is_watching = asyncio.Event()

    async def run(self) -> None:
        # The first timeout is the only sign that no later edit will be missed.
        batches = watchfiles.awatch(
            *self._repositories, watch_filter=None, rust_timeout=200, yield_on_timeout=True
        )
        async for changes in batches:
            self.is_watching.set()
            for name in sorted({name for _, path in changes if (name := self._model_at(path))}):
                try:
                    await asyncio.to_thread(self._update, name)
                except TritonError as error:
                    is_serving = self._server.model(name).ready()
                    outcome = "; the last good version still serves" if is_serving else ""
                    self._say(f"Failed to load {name}{outcome}:\n{error}")

    def _model_at(self, path: str) -> str | None:
        """The model that a changed file belongs to, unless an editor or Python made the file."""
        for repository in self._repositories:
            if path.startswith(f"{repository}{os.sep}"):
                parts = Path(path).relative_to(repository).parts
                is_noise = any(p.startswith((".", "__pycache__")) or p[-1] == "~" for p in parts)
                return None if is_noise else parts[0]
        return None

    def _update(self, name: str) -> None:
        models = [model for model in self._server.models().values() if model.name == name]
        if not any((repository / name).is_dir() for repository in self._repositories):
            if any(model.state == "READY" for model in models):
                self._server.unload(name)
                self._say(f"Unloaded {name}")
        elif self._follows_folders or any(m.state and m.reason != "unloaded" for m in models):
            self._server.load(name)
            self._say(f"Loaded {name}")
