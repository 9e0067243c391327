"""`tritonbind serve`."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import logging
import signal
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TextIO

from _tritonbind_model.error_text import split_error

from ... import Server, TritonError, log
from .. import CommandError
from .flags import Flags, UsageError
from .tracing import exporting

if TYPE_CHECKING:
    from ...serve import Endpoints

_SIGNALS = (signal.SIGTERM, signal.SIGINT)
# Poll mode's default, as in NVIDIA's program.
_POLL_SECONDS = 15
_SERVICES = {"gRPC": "GRPCInferenceService", "HTTP": "HTTPService", "metrics": "Metrics Service"}


def main(argv: Sequence[str], prog: str) -> int:
    try:
        flags = Flags(argv, prog)
        with exporting(flags.given.get("trace-config", [])) as tracer, _log_to_triton():
            keywords = flags.endpoint_keywords() | {"tracer": tracer}
            endpoints = _endpoints(flags, keywords)
            _check_early(endpoints)
            asyncio.run(_serve(endpoints, flags))
    except UsageError as error:
        print(f"{prog}: error: {error} (see --help)", file=sys.stderr)
        return 2
    except OSError as error:
        raise CommandError(error.strerror or str(error)) from None
    except (TritonError, ModuleNotFoundError, ValueError, OverflowError) as error:
        raise CommandError(str(error)) from None
    return 0


def _endpoints(flags: Flags, keywords: dict[str, Any]) -> Endpoints:
    """With a server that is yet to start, so that a wrong flag is found before any model loads."""
    from ...serve import Endpoints

    if flags.given.get("frontend") != "nvidia":
        return Endpoints(Server(**flags.server_keywords()), **keywords)
    from ...serve._nvidia import UNSUPPORTED_FLAGS, NvidiaEndpoints

    if refused := [f"--{name}" for name in UNSUPPORTED_FLAGS if flags.given.get(name)]:
        raise UsageError(f"--frontend nvidia does not support {', '.join(refused)}")
    if (flags.mode == "explicit" or flags.reloads) and "allow-load-overrides" not in flags.given:
        raise UsageError(
            "in explicit mode NVIDIA's frontend lets any client load its own code, "
            "so that needs --allow-load-overrides"
        )
    from ... import compat

    compat.install()
    return NvidiaEndpoints(compat.Server(**flags.server_keywords()), **keywords)


def _check_early(endpoints: Endpoints) -> None:
    """Find a wrong TLS file or a busy port before the models load, which may take minutes."""
    from ...serve._sockets import Tls

    for files in filter(None, (endpoints.http_tls, endpoints.grpc_tls)):
        Tls(*files).context()
    with contextlib.ExitStack() as sockets:
        for place in endpoints._places().values():
            sockets.enter_context(place.listen())


async def _serve(endpoints: Endpoints, flags: Flags) -> None:
    server = endpoints.server
    first_signal, second_signal = _signals()
    starting = asyncio.create_task(server.async_start())
    await _either(starting, first_signal)
    if starting.cancel():
        await asyncio.wait([starting])
        return
    await starting
    watching = None
    try:
        watching = _watch(server, flags)
        endpoints.start()
        if flags.mode == "none" and not flags.reloads:
            # The models live until the exit, and each full collection would pause every request.
            gc.freeze()
        _announce(endpoints, flags)
        _say(_summary(endpoints))
        await first_signal
        endpoints.drain()
        _say("Stopping. A second signal cancels the requests in flight.")
        await asyncio.wait([second_signal], timeout=flags.given.get("drain-delay-secs", 0))
        stopping = asyncio.create_task(asyncio.to_thread(endpoints.stop))
        await _either(stopping, second_signal)
        await asyncio.to_thread(endpoints.stop, cancel=True)
        await stopping
    finally:
        gc.unfreeze()
        if watching is not None:
            watching.cancel()
        # No client is left to go on with a sequence.
        await server.async_stop(cancel=True)


def _signals() -> tuple[asyncio.Future[None], asyncio.Future[None]]:
    """Futures of the first signal and the second. A third ends the process at once."""
    loop = asyncio.get_running_loop()
    first, second = loop.create_future(), loop.create_future()

    def on_signal() -> None:
        if not first.done():
            first.set_result(None)
        elif not second.done():
            second.set_result(None)
            for number in _SIGNALS:
                signal.signal(number, signal.SIG_DFL)

    for number in _SIGNALS:
        loop.add_signal_handler(number, on_signal)
    return first, second


async def _either(*futures: asyncio.Future[Any]) -> None:
    await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)


def _watch(server: Server, flags: Flags) -> asyncio.Task[None] | None:
    from ...serve._watching import Reloader, poll

    interval = flags.given.get("repository-poll-secs", _POLL_SECONDS)
    if flags.mode == "poll" and interval:
        return asyncio.create_task(poll(server, interval))
    if not flags.reloads:
        return None
    return asyncio.create_task(Reloader(server, _say, follows_folders=flags.mode == "none").run())


def _announce(endpoints: Endpoints, flags: Flags) -> None:
    """On standard error, where NVIDIA's program logs the lines that launchers wait for."""
    lines = [f"--{name} has no effect in tritonbind" for name in flags.without_effect]
    places = endpoints._places()
    lines += [
        f"Started {_SERVICES[each]} at {places[each]}" for each in _SERVICES if each in places
    ]
    for line in lines:
        _say(line, sys.stderr)


def _summary(endpoints: Endpoints) -> str:
    models = [model for model in endpoints.server.models().values() if model.state]
    width = max((len(model.name) for model in models), default=0)
    lines = ["Models" if models else "No model is loaded."]
    for model in sorted(models, key=lambda model: (model.name, model.version)):
        reason = f": {split_error(model.reason)[0]}" if model.reason else ""
        version = f"  version {model.version}" if model.version >= 0 else ""
        lines.append(f"  {model.name:{width}}{version}  {model.state}{reason}")
    lines.append("Listening")
    forms = {
        "HTTP": "https://{}" if endpoints.http_tls else "http://{}",
        "gRPC": "{} (TLS)" if endpoints.grpc_tls else "{}",
        "metrics": "http://{}/metrics",
    }
    for protocol, place in endpoints._places().items():
        lines.append(f"  {protocol:7}  {forms[protocol].format(place)}")
    return "\n".join([*lines, "Ready."])


def _say(text: str, file: TextIO | None = None) -> None:
    # A reader of the output that has gone is no reason to stop serving.
    with contextlib.suppress(BrokenPipeError):
        print(text, file=file, flush=True)


class _ToTriton(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        text = self.format(record).replace("\0", "\\0").encode(errors="backslashreplace").decode()
        log("error" if record.levelno >= logging.ERROR else "warn", text)


@contextlib.contextmanager
def _log_to_triton() -> Iterator[None]:
    """Give the endpoints the file, the format and the switches of Triton's log."""
    logger, handler = logging.getLogger("tritonbind.serve"), _ToTriton(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
