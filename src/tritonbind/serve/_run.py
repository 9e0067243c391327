"""One life of the endpoints: a thread, its event loop and the listeners on it."""

import asyncio
import concurrent.futures
import contextlib
import threading
from collections.abc import Callable, Collection
from typing import Any, Protocol

import uvloop

from ._protocol.errors import logger
from ._service.control import Control
from ._service.inference import Inference

# How long the clients of cancelled requests get to take their errors.
_FAREWELL_SECONDS = 1.0


class Listener(Protocol):
    port: int

    async def start(self) -> None: ...

    async def stop(self) -> None:
        """Stop accepting, and wait for the requests in flight."""

    async def abort(self) -> None:
        """Close every connection."""


Opener = Callable[[contextlib.ExitStack], dict[str, Listener]]


class Run:
    def __init__(self, inference: Inference, control: Control) -> None:
        self.inference = inference
        self.control = control
        self._thread: threading.Thread | None = None
        self._ports: concurrent.futures.Future[dict[str, int]] = concurrent.futures.Future()
        self._stopping: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._cancelling: concurrent.futures.Future[None] = concurrent.futures.Future()

    def start(self, open_listeners: Opener) -> dict[str, int]:
        """Call `open_listeners` on the new loop, and return the port of each."""
        thread = threading.Thread(
            target=lambda: uvloop.run(self._serve(open_listeners)),
            name="tritonbind-endpoints",
            daemon=True,
        )
        thread.start()
        self._thread = thread
        return self._ports.result()

    def stop(self, cancel: bool) -> None:
        for signal in (self._cancelling, self._stopping) if cancel else (self._stopping,):
            with contextlib.suppress(concurrent.futures.InvalidStateError):
                signal.set_result(None)
        if self._thread is not None:
            self._thread.join()
        self.control.close()
        self.inference.close()

    async def _serve(self, open_listeners: Opener) -> None:
        with contextlib.ExitStack() as sockets:
            try:
                listeners = open_listeners(sockets)
                for listener in listeners.values():
                    await listener.start()
            except Exception as error:
                self._ports.set_exception(error)
                return
            self._ports.set_result({name: each.port for name, each in listeners.items()})
            await asyncio.wrap_future(self._stopping)
            await self._finish(listeners.values())

    async def _finish(self, listeners: Collection[Listener]) -> None:
        stopped = asyncio.gather(*(listener.stop() for listener in listeners))
        cancelling = asyncio.wrap_future(self._cancelling)
        timeout = self.inference.server.options.exit_timeout
        either: list[asyncio.Future[Any]] = [stopped, cancelling]
        done, _ = await asyncio.wait(either, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        cancelling.cancel()
        if not done:
            logger.warning("cancelling the requests that are still in flight after %s s", timeout)
        self.inference.cancel_all()
        await asyncio.wait([stopped], timeout=_FAREWELL_SECONDS)
        for listener in listeners:
            await listener.abort()
        await stopped
