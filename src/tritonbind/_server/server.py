"""An embedded Triton server."""

import asyncio
import dataclasses
import json
import logging
import sys
import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, overload

from typing_extensions import Self

from _tritonbind_model.place import in_serving_model

from .. import _native, capi
from .._aio.threads import in_thread, interruptibly
from .._arguments import items_of, to_enum
from .._logging.delivery import LogCallback
from .._logging.router import Route, router
from .._model.model import Model
from ..capi import LogFormat, MetricFormat, ModelControlMode, RateLimitMode
from ..config import ModelConfig, ServerMetadata
from . import control, following
from .control import ModelControl
from .functions.config import TensorSpecs, from_arguments
from .functions.declared import declaration_of
from .functions.repository import FunctionRepository
from .model_dictionary import ModelDictionary
from .options import (
    ControlModeName,
    LogFormatName,
    ModelLoadDeviceLimit,
    Options,
    PythonBackendName,
    RateLimiterResource,
    RateLimitModeName,
    Settings,
    StrPath,
)
from .parameters import LoadParameters, ModelFiles, load_parameters


class _Unset:
    def __repr__(self) -> str:
        return "..."


_UNSET: Any = _Unset()


@dataclasses.dataclass
class _Run:
    """One life of a server, from the call of `start` to the end of `stop`."""

    route: Route
    control: ModelControl | None = None
    is_stopping: bool = False
    functions: FunctionRepository | None = None


class Server:
    """Triton, inside this process. Use it in `with` or `async with`, or call `start` and `stop`.

    The keywords are the fields of `Options`, and override those of `options`.
    """

    # Set by a subclass whose servers usually go to a native frontend: see `_ptr`.
    _is_for_frontend = False
    _lends_inputs = False

    def __init__(
        self,
        options: Options | None = None,
        *,
        model_repository: StrPath | Sequence[StrPath] = _UNSET,
        server_id: str = _UNSET,
        model_control_mode: ModelControlMode | ControlModeName = _UNSET,
        startup_models: Sequence[str] = _UNSET,
        strict_model_config: bool = _UNSET,
        rate_limiter_mode: RateLimitMode | RateLimitModeName = _UNSET,
        rate_limiter_resources: Sequence[RateLimiterResource] = _UNSET,
        pinned_memory_pool_size: int = _UNSET,
        cuda_memory_pool_sizes: Mapping[int, int] = _UNSET,
        cache_config: Mapping[str, Mapping[str, object]] = _UNSET,
        cache_directory: StrPath | None = _UNSET,
        min_supported_compute_capability: float = _UNSET,
        exit_on_error: bool = _UNSET,
        strict_readiness: bool = _UNSET,
        exit_timeout: int = _UNSET,
        buffer_manager_thread_count: int = _UNSET,
        model_load_thread_count: int = _UNSET,
        model_load_retry_count: int = _UNSET,
        model_namespacing: bool = _UNSET,
        enable_peer_access: bool = _UNSET,
        log_file: StrPath | None = _UNSET,
        log_info: bool = _UNSET,
        log_warn: bool = _UNSET,
        log_error: bool = _UNSET,
        log_format: LogFormat | LogFormatName = _UNSET,
        log_verbose: int = _UNSET,
        log_callback: LogCallback | None = _UNSET,
        metrics: bool = _UNSET,
        gpu_metrics: bool = _UNSET,
        cpu_metrics: bool = _UNSET,
        metrics_interval: int = _UNSET,
        backend_directory: StrPath | None = _UNSET,
        repo_agent_directory: StrPath | None = _UNSET,
        model_load_device_limits: Sequence[ModelLoadDeviceLimit] = _UNSET,
        backend_configuration: Settings = _UNSET,
        host_policies: Settings = _UNSET,
        metrics_configuration: Settings = _UNSET,
        model_config_name: str | None = _UNSET,
        cuda_virtual_address_sizes: Mapping[int, int] = _UNSET,
        python_backend: PythonBackendName | None = _UNSET,
        logger: logging.Logger | None = _UNSET,
        cpu_only: bool = _UNSET,
    ) -> None:
        given = {name: value for name, value in locals().items() if value is not _UNSET}
        del given["self"], given["options"]
        if options is None:
            options = Options()
        elif not isinstance(options, Options):
            raise TypeError(
                f"options must be an Options, not {options!r}; "
                "for a folder of models, write Server(model_repository=...)"
            )
        self.options: Options = dataclasses.replace(options, **given) if given else options
        # Reentrant, because a signal handler may call `stop`.
        self._lock = threading.RLock()
        self._run: _Run | None = None

    def __repr__(self) -> str:
        state = "running" if self._is_running() else "not running"
        return f"<tritonbind.Server {self.options.server_id!r}, {state}>"

    def __enter__(self) -> Self:
        return self if self._is_running() else self.start()

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.stop(cancel=error_type is not None)

    async def __aenter__(self) -> Self:
        return self if self._is_running() else await self.async_start()

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        await self.async_stop(cancel=error_type is not None)

    def start(
        self,
        wait_until_ready: bool = False,
        polling_interval: float = 0.1,
        timeout: float | None = None,
    ) -> Self:
        """Start the server and load its first models. A stopped server can be started again.

        With `wait_until_ready`, then wait up to `timeout` seconds for `ready()`. If that times out,
        the server keeps running. After Ctrl-C, it stops as soon as the models have loaded.
        """
        run = self._begin_start()
        try:
            interruptibly(lambda: self._finish_start(run))
        except BaseException:
            self._stop(run, cancel=True)
            raise
        if wait_until_ready:
            _wait_until(self.ready, polling_interval, timeout, "the server was not ready")
        return self

    async def async_start(
        self,
        wait_until_ready: bool = False,
        polling_interval: float = 0.1,
        timeout: float | None = None,
    ) -> Self:
        """`start`, without blocking the event loop. Cancelling it stops the server."""
        run = self._begin_start()
        try:
            await in_thread(lambda: self._finish_start(run))
            if wait_until_ready:
                failure = "the server was not ready"
                await in_thread(lambda: _wait_until(self.ready, polling_interval, timeout, failure))
        except asyncio.CancelledError:
            await in_thread(lambda: self._stop(run, cancel=True))
            raise
        return self

    def stop(self, *, cancel: bool = False) -> None:
        """Refuse new requests, wait for those in flight or `cancel` them, and unload the models.

        Any thread may call this, at any time and any number of times. During `start` it returns at
        once, and `start` stops the server and raises `CancelledError`. From a model it only
        begins the stop. Ctrl-C ends the wait, and the stop goes on.
        """
        # Before the interpreter finalises, `_exit` has stopped every server.
        if (run := self._run) is None or sys.is_finalizing():
            return
        if in_serving_model():
            _native.call_as_callback(lambda: self._stop(run, cancel))
        else:
            interruptibly(lambda: self._stop(run, cancel))

    async def async_stop(self, *, cancel: bool = False) -> None:
        """`stop`, without blocking the event loop. The server stops even if this is cancelled."""
        if in_serving_model():
            return self.stop(cancel=cancel)
        await in_thread(lambda: self.stop(cancel=cancel))

    def live(self) -> bool:
        """Whether the server answers."""
        return self._running().is_live()

    def ready(self) -> bool:
        """Whether the server takes requests and, with `strict_readiness`, its models can answer.

        Those are the loaded models, and each that failed to load and has not been unloaded or
        removed since. A load that is under way changes nothing.
        """
        return self._control().is_ready()

    def metadata(self) -> ServerMetadata:
        """The server's `name`, `version` and `extensions`."""
        metadata: ServerMetadata = json.loads(self._running().metadata().serialize_to_json())
        return metadata

    def metrics(self, metric_format: MetricFormat = MetricFormat.PROMETHEUS) -> str:
        """The metrics of the whole process, as text for Prometheus."""
        metric_format = to_enum(MetricFormat, metric_format, "metric_format")
        return self._running().metrics().formatted(metric_format)

    def model(self, model_name: str, model_version: int | str = -1) -> Model:
        """A handle to a model, which need not be loaded yet. Version -1 follows the latest."""
        self._running()
        return Model(self, model_name, model_version)

    def models(self, exclude_not_ready: bool = False) -> ModelDictionary:
        """The models in the repositories and in memory, with the state that each has now."""
        index = control.model_index(self._running())
        models = [
            Model(
                self, row["name"], int(row.get("version", -1)), row.get("state"), row.get("reason")
            )
            for row in index
            if row.get("state") == "READY" or not exclude_not_ready
        ]
        return ModelDictionary(self, models)

    def load(
        self,
        model_name: str,
        parameters: LoadParameters | None = None,
        *,
        config: ModelConfig | str | None = None,
        files: ModelFiles | None = None,
    ) -> Model:
        """Load or reload a model, in explicit mode, and return it.

        `config`, a dict or JSON, replaces its `config.pbtxt`. `files` replaces its folder: it maps
        names such as `1/model.py` to contents or to paths, and needs a `config`.
        Ctrl-C ends the wait, and the load goes on.
        """
        core = self._running()
        model = Model(self, model_name)
        merged = load_parameters(parameters, config, files)
        if (run := self._run) and run.functions is not None:
            run.functions.restore()
        interruptibly(lambda: control.load(core, model_name, merged))
        return model

    async def async_load(
        self,
        model_name: str,
        parameters: LoadParameters | None = None,
        *,
        config: ModelConfig | str | None = None,
        files: ModelFiles | None = None,
    ) -> Model:
        """`load`, without blocking the event loop. Cancelling it ends only the wait."""
        return await in_thread(
            lambda: self.load(model_name, parameters, config=config, files=files)
        )

    @overload
    def add_model(self, model: Callable[..., object], /) -> Model: ...
    @overload
    def add_model(
        self,
        name: str,
        function: Callable[..., object],
        *,
        inputs: "TensorSpecs | None" = None,
        outputs: "TensorSpecs | None" = None,
        max_batch_size: int = 0,
        max_queue_delay_microseconds: int = 0,
        instance_count: int = 1,
        config: ModelConfig | None = None,
        python_backend: Literal["in_process", "worker"] | None = None,
        idempotent: bool = True,
    ) -> Model: ...
    def add_model(
        self,
        name: Any,
        function: Any = _UNSET,
        *,
        inputs: "TensorSpecs | None" = None,
        outputs: "TensorSpecs | None" = None,
        max_batch_size: int = 0,
        max_queue_delay_microseconds: int = 0,
        instance_count: int = 1,
        config: ModelConfig | None = None,
        python_backend: Literal["in_process", "worker"] | None = None,
        idempotent: bool = True,
    ) -> Model:
        """Serve a function as a model. It replaces an earlier function of that name.

        What `tritonbind.model` has decorated needs no further argument. For any other function,
        `inputs` and `outputs` map names to `(data_type, shape)`, or to a data type for a vector of
        any length. The function gets arrays by keyword and returns a dict, or its one output. A
        generator streams. With `max_batch_size`, it gets the rows of several requests at once.
        `config` adds any other setting of Triton's, and may stand in for `inputs` and `outputs`.
        `python_backend` overrides the server's choice. A worker gets the function by pickle.
        If a call for several requests raises, each is run again alone, unless not `idempotent`.
        """
        if function is _UNSET:
            if (declaration := declaration_of(name)) is None:
                raise TypeError("add_model needs a name and a function, or a @tritonbind.model")
            if (
                inputs
                or outputs
                or max_batch_size
                or config
                or python_backend
                or instance_count != 1
                or max_queue_delay_microseconds
                or not idempotent
            ):
                raise TypeError("the options of a typed model go to @tritonbind.model(...)")
            return self.add_model(declaration.name, name, **declaration.add_model_keywords())
        with self._lock:
            core, run = _native.manager(self._running()), self._run
            assert run is not None
            functions = run.functions = run.functions or FunctionRepository(
                core, self._control().catalog.stage
            )
        model = Model(self, name)
        scheduling = max_batch_size, max_queue_delay_microseconds, instance_count
        arguments = from_arguments(inputs, outputs, *scheduling, python_backend, idempotent)
        interruptibly(lambda: functions.add(core, name, function, arguments, config))
        return model

    def unload(
        self,
        model: str | Model,
        unload_dependents: bool = False,
        wait_until_unloaded: bool = False,
        polling_interval: float = 0.1,
        timeout: float | None = None,
    ) -> None:
        """Unload every version of a model, in explicit mode, once its requests have finished.

        `unload_dependents` also unloads the models that were loaded only for it. With
        `wait_until_unloaded`, raise `UnavailableError` if it outlasts `timeout` seconds.
        """
        name = model.name if isinstance(model, Model) else model
        run = self._run
        is_function = run is not None and run.functions is not None and name in run.functions
        core = _native.manager(self._running()) if is_function else self._running()
        interruptibly(lambda: control.unload(core, name, unload_dependents))
        if wait_until_unloaded:
            names = {name}
            if unload_dependents:
                index = control.model_index(core)
                names.update(row["name"] for row in index if row.get("state") == "UNLOADING")
            failure = f"model {name!r} was still unloading"
            _wait_until(lambda: _are_unloaded(core, names), polling_interval, timeout, failure)

    async def async_unload(
        self,
        model: str | Model,
        unload_dependents: bool = False,
        wait_until_unloaded: bool = False,
        polling_interval: float = 0.1,
        timeout: float | None = None,
    ) -> None:
        """`unload`, without blocking the event loop. Cancelling it ends only the wait."""
        await in_thread(
            lambda: self.unload(
                model, unload_dependents, wait_until_unloaded, polling_interval, timeout
            )
        )

    def register_model_repository(
        self, repository_path: StrPath, name_mapping: Mapping[str, str] | None = None
    ) -> None:
        """Add a repository, in explicit mode. `name_mapping` maps its folders to model names."""
        mapping = items_of({} if name_mapping is None else name_mapping)
        self._control().register(repository_path, dict(mapping))

    def unregister_model_repository(self, repository_path: StrPath) -> None:
        """Remove a repository. Models that were loaded from it stay loaded."""
        self._control().unregister(repository_path)

    def poll_model_repository(self, *, raise_on_error: bool = False) -> None:
        """Load, reload and unload models to match the repositories, in poll mode.

        Models that cannot be loaded hold up no others. They are named, with their causes, in one
        `RuntimeWarning`, or with `raise_on_error` in an exception.
        """
        models = self._control()
        if (error := interruptibly(lambda: following.poll(models))) is None:
            return
        if raise_on_error:
            raise error
        warnings.warn(str(error), RuntimeWarning, stacklevel=2)

    def _ptr(self) -> int:
        """The C server's address, for NVIDIA's `tritonfrontend`. It stays valid for good."""
        models = self._control()
        if models.mode != models.core_mode:
            raise capi.UnsupportedError(
                "tritonfrontend's clients could load models on this server: make it with "
                "tritonbind.compat.Server, or with model_control_mode='explicit'"
            )
        if models.mode == ModelControlMode.EXPLICIT:
            models.catalog.stage.expose()
        return models.core._ptr()

    def _control(self) -> ModelControl:
        run = self._run
        if run is None or run.control is None or sys.is_finalizing():
            raise capi.InvalidArgumentError("the server is not running: start it first")
        return run.control

    def _running(self) -> capi.Server:
        return self._control().core

    def _is_running(self) -> bool:
        run = self._run
        return run is not None and run.control is not None and not run.is_stopping

    def _begin_start(self) -> _Run:
        with self._lock:
            if self._run is not None:
                raise capi.InvalidArgumentError("the server was already started")
            self._run = _Run(Route(self.options, self))
            return self._run

    def _finish_start(self, run: _Run) -> None:
        try:
            router.add(run.route)
            models = ModelControl(self.options, for_frontend=self._is_for_frontend)
            with self._lock:
                run.control = models
            if run.is_stopping:
                models.core.stop(cancel=True)
                raise capi.CancelledError("the server was stopped while it started")
        except BaseException:
            self._end(run)
            raise

    def _stop(self, run: _Run, cancel: bool) -> None:
        with self._lock:
            run.is_stopping = True
            models = run.control
        if models is not None:
            try:
                models.core.stop(cancel=cancel)
            finally:
                self._end(run)

    def _end(self, run: _Run) -> None:
        with self._lock:
            if self._run is run:
                self._run = None
        if run.control is not None:
            # Models that users still hold must not keep the response cache from the next server.
            run.control.core.close()
            run.control.close()
        router.remove(run.route)


def control_of(server: Server) -> ModelControl:
    """The core and the repositories of a running server, for the package's other parts."""
    return server._control()


def _are_unloaded(core: capi.Server, names: set[str]) -> bool:
    rows = (row for row in control.model_index(core) if row["name"] in names)
    return all(row.get("state") in (None, "UNAVAILABLE") for row in rows)


def _wait_until(
    condition: Callable[[], bool], interval: float, timeout: float | None, failure: str
) -> None:
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    pause = 0.001
    while not condition():
        remaining = deadline - time.monotonic()
        if not remaining > 0:
            raise capi.UnavailableError(f"{failure} after {timeout} s")
        time.sleep(min(pause, interval, remaining))
        pause *= 2
