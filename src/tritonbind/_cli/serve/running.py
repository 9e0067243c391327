"""Starts the server and its endpoints as the flags say, and stops them at a signal."""

import asyncio
import contextlib
import dataclasses
import gc
import logging
import signal
import sys
from collections.abc import Coroutine, Iterator
from typing import Any, TextIO

from _tritonbind_model.error_text import split_error

from ... import Server, compat, log
from ..._aio.threads import in_thread
from ...serve._app_files import AppFiles, BrokenApp, split_off_ensembles
from ...serve._endpoints import Endpoints, listen_addresses
from ...serve._nvidia import UNSUPPORTED_FLAGS, NvidiaEndpoints
from ...serve._sockets import Tls
from ...serve._watching import AppReloader, Reloader, poll
from .flags import Flags, UsageError
from .tracing import exporting

_SIGNALS = (signal.SIGTERM, signal.SIGINT)
# Poll mode's default, as in NVIDIA's program.
_POLL_SECONDS = 15
_SERVICES = {"gRPC": "GRPCInferenceService", "HTTP": "HTTPService", "metrics": "Metrics Service"}


def run(flags: Flags) -> None:
    """Serve until a signal comes."""
    with exporting(flags.given.get("trace-config", [])) as tracer, _log_to_triton():
        keywords = flags.endpoint_keywords() | {"tracer": tracer}
        if "access-log" in flags.given:
            keywords["access_log"] = _say
        endpoints = _endpoints(flags, keywords)
        _check_early(endpoints)
        asyncio.run(_serve(endpoints, flags, _import_files(flags)))


def _endpoints(flags: Flags, keywords: dict[str, Any]) -> Endpoints:
    """With a server that is yet to start, so that a wrong flag is found before any model loads."""
    if flags.given.get("frontend") != "nvidia":
        return Endpoints(Server(**flags.server_keywords()), **keywords)
    if refused := [f"--{name}" for name in UNSUPPORTED_FLAGS if flags.given.get(name)]:
        raise UsageError(f"--frontend nvidia does not support {', '.join(refused)}")
    if (flags.mode == "explicit" or flags.reloads) and "allow-load-overrides" not in flags.given:
        raise UsageError(
            "in explicit mode NVIDIA's frontend lets any client load its own code, "
            "so that needs --allow-load-overrides"
        )
    compat.install()
    return NvidiaEndpoints(compat.Server(**flags.server_keywords()), **keywords)


def _check_early(endpoints: Endpoints) -> None:
    """Find a wrong TLS file or a busy port before the models load, which may take minutes."""
    for files in filter(None, (endpoints.http_tls, endpoints.grpc_tls)):
        Tls(*files).context()
    with contextlib.ExitStack() as sockets:
        for address in listen_addresses(endpoints).values():
            sockets.enter_context(address.listen())


def _import_files(flags: Flags) -> AppFiles | None:
    if not flags.files:
        return None
    files = AppFiles(flags.files)
    try:
        files.load()
    except BrokenApp as error:
        if not flags.reloads:
            raise
        _say(f"Failed to load: {error}")
    return files


async def _start(server: Server, flags: Flags, files: AppFiles | None) -> None:
    """The repositories go first, since an example may call them, but for ensembles of the files."""
    if files is None:
        await server.async_start()
        return
    wanted = ["*"] if flags.mode == "none" else server.options.startup_models
    first, ensembles = split_off_ensembles(flags.repositories, wanted, files.models)
    if ensembles:
        server.options = dataclasses.replace(
            server.options, model_control_mode="explicit", startup_models=first
        )
    await server.async_start()
    for name, error in await in_thread(lambda: [*files.add_to(server, ensembles)]):
        if error is not None:
            if server.options.exit_on_error:
                raise error
            _say(f"Failed to load {name}:\n{error}")


async def _serve(endpoints: Endpoints, flags: Flags, files: AppFiles | None) -> None:
    server = endpoints.server
    first_signal, second_signal = _signals()
    starting = asyncio.create_task(_start(server, flags, files))
    watching = []
    try:
        await _either(starting, first_signal)
        if starting.cancel():
            await asyncio.wait([starting])
            return
        await starting
        watching = [*map(asyncio.create_task, _watchers(server, flags, files))]
        endpoints.start()
        if flags.mode == "none" and not flags.reloads:
            # The models live until the exit, and each full collection would pause every request.
            gc.freeze()
        _announce(endpoints, flags)
        _say(_summary(endpoints, has_files=files is not None))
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
        for task in watching:
            task.cancel()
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


def _watchers(
    server: Server, flags: Flags, files: AppFiles | None
) -> Iterator[Coroutine[Any, Any, None]]:
    interval = flags.given.get("repository-poll-secs", _POLL_SECONDS)
    if flags.mode == "poll" and interval:
        yield poll(server, interval)
    if flags.reloads:
        yield Reloader(server, _say, follows_folders=flags.mode == "none").run()
        if files is not None:
            yield AppReloader(server, _say, files).run()


def _announce(endpoints: Endpoints, flags: Flags) -> None:
    """On standard error, where NVIDIA's program logs the lines that launchers wait for."""
    lines = [f"--{name} has no effect in tritonbind" for name in flags.without_effect]
    addresses = listen_addresses(endpoints)
    lines += [
        f"Started {_SERVICES[each]} at {addresses[each]}" for each in _SERVICES if each in addresses
    ]
    for line in lines:
        _say(line, sys.stderr)


def _summary(endpoints: Endpoints, has_files: bool) -> str:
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
    for protocol, address in listen_addresses(endpoints).items():
        lines.append(f"  {protocol:7}  {(url := forms[protocol].format(address))}")
        if protocol == "HTTP" and has_files:
            lines.append(f"  {'docs':7}  {url}/docs")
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
