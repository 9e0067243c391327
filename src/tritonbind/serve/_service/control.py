"""Every operation but inference, with results in the form that HTTP sends."""

import asyncio
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from _tritonbind_model.error_text import split_error

from ... import (
    InvalidArgumentError,
    LogFormat,
    ModelControlMode,
    NotFoundError,
    Server,
    TritonError,
    UnavailableError,
    UnsupportedError,
)
from ..._server.stage import is_folder_name
from .._protocol.calls import parameter
from .._protocol.errors import FORBIDDEN, Refusal
from . import monitoring
from .inference import model_of

_Result = TypeVar("_Result")

FIXED_SETTINGS = "log and trace settings cannot be changed while the server runs"
_ABSENT_EXTENSIONS = {"system_shared_memory", "cuda_shared_memory", "trace", "logging"}
_MAX_CHANGES = 64


class Control:
    """The calls may wait for a lock of Triton's or run a model's code, so they run on threads."""

    def __init__(
        self, server: Server, *, model_control: bool, allow_load_overrides: bool, traces: bool
    ) -> None:
        self.is_draining = False
        self._server = server
        self._model_control = model_control
        self._allow_load_overrides = allow_load_overrides
        self._traces = traces
        self._changes_in_flight = 0
        # Apart, so that neither slow loads nor many queries hold up a probe.
        self._probes = ThreadPoolExecutor(2, "tritonbind-probe")
        self._queries = ThreadPoolExecutor(4, "tritonbind-query")
        self._changes = ThreadPoolExecutor(4, "tritonbind-change")

    def close(self) -> None:
        for threads in (self._probes, self._queries, self._changes):
            threads.shutdown(wait=False, cancel_futures=True)

    async def live(self) -> bool:
        return _holds(self._server.live)

    async def ready(self) -> bool:
        return await self._probe(lambda: _holds(self._server.ready))

    async def model_ready(self, name: str, version: str) -> bool:
        return await self._probe(model_of(self._server, name, version).ready)

    async def metadata(self) -> dict[str, Any]:
        metadata = await self._ask(self._server.metadata)
        offered = [each for each in metadata["extensions"] if each not in _ABSENT_EXTENSIONS]
        return {**metadata, "extensions": offered}

    async def metrics(self) -> bytes:
        return await self._ask(lambda: self._server.metrics().encode() + monitoring.series())

    async def model_metadata(self, name: str, version: str) -> Mapping[str, Any]:
        return await self._ask(model_of(self._server, name, version).metadata)

    async def model_config(self, name: str, version: str) -> Mapping[str, Any]:
        return await self._ask(model_of(self._server, name, version).config)

    async def statistics(self, name: str, version: str) -> Mapping[str, Any]:
        """Those of one model, or of all for an empty name."""
        return await self._ask(model_of(self._server, name, version).statistics)

    async def index(self, repository: str, only_ready: bool) -> list[dict[str, str]]:
        _refuse_repository_name(repository)
        rows = []
        for model in (await self._ask(lambda: self._server.models(only_ready))).values():
            row = {
                "name": model.name,
                "version": str(model.version) if model.version >= 0 else "",
                "state": model.state,
                "reason": split_error(model.reason or "")[0],
            }
            rows.append({key: value for key, value in row.items() if value})
        return rows

    async def load(self, repository: str, name: str, parameters: Mapping[str, Any]) -> None:
        self._require_control(repository, name)
        parameters = {key: value for key, value in parameters.items() if value is not None}
        if parameters and not self._allow_load_overrides:
            raise Refusal(
                FORBIDDEN,
                "a load with a config or files runs the client's code, "
                "so it needs a server started with --allow-load-overrides",
            )
        for key, value in parameters.items():
            if type(value) is not (bytes if key.startswith("file:") else str) or not (
                key == "config" or key.startswith("file:")
            ):
                raise InvalidArgumentError(f"{key!r} is neither a config nor a file:<path>")
        await self._change(lambda: self._server.load(name, parameters))

    async def unload(self, repository: str, name: str, parameters: Mapping[str, object]) -> None:
        self._require_control(repository, name)
        dependents = parameter(parameters, "unload_dependents", False)
        await self._change(lambda: self._server.unload(name, dependents))

    def log_settings(self) -> dict[str, bool | int | str]:
        options = self._server.options
        is_iso = options.log_format in (LogFormat.ISO8601, "iso8601")
        return {
            "log_file": os.path.basename(options.log_file or ""),
            "log_info": options.log_info,
            "log_warning": options.log_info or options.log_warn,
            "log_error": options.log_info or options.log_warn or options.log_error,
            "log_verbose_level": options.log_verbose,
            "log_format": "ISO8601" if is_iso else "default",
        }

    def trace_settings(self) -> dict[str, list[str]]:
        return {"trace_level": ["TIMESTAMPS" if self._traces else "OFF"]}

    def shared_memory(self, region: str) -> list[object]:
        """The registered regions, of which there are never any."""
        if region:
            raise NotFoundError(f"there is no shared-memory region {region!r}")
        return []

    def _require_control(self, repository: str, name: str) -> None:
        _refuse_repository_name(repository)
        # `Server` is more lenient with its own program, which may unload a function in any mode.
        mode = self._server.options.model_control_mode
        if not self._model_control or mode not in (ModelControlMode.EXPLICIT, "explicit"):
            raise UnavailableError("load and unload need the model control mode 'explicit'")
        if not (name.strip(".") and is_folder_name(name)):
            raise InvalidArgumentError(f"{name!r} cannot be the name of a model's folder")

    async def _probe(self, check: Callable[[], bool]) -> bool:
        loop = asyncio.get_running_loop()
        return not self.is_draining and await loop.run_in_executor(self._probes, check)

    async def _ask(self, query: Callable[[], _Result]) -> _Result:
        return await asyncio.get_running_loop().run_in_executor(self._queries, query)

    async def _change(self, change: Callable[[], object]) -> None:
        if self._changes_in_flight >= _MAX_CHANGES:
            raise UnavailableError(f"the limit of {_MAX_CHANGES} loads in flight is reached")
        self._changes_in_flight += 1
        try:
            await asyncio.get_running_loop().run_in_executor(self._changes, change)
        except ValueError as error:
            raise InvalidArgumentError(str(error)) from None
        finally:
            self._changes_in_flight -= 1


def _holds(check: Callable[[], bool]) -> bool:
    try:
        return check()
    except TritonError:
        return False  # The server has stopped.


def _refuse_repository_name(repository: str) -> None:
    if repository:
        raise UnsupportedError("'repository_name' specification is not supported")
