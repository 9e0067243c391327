"""The settings of a server, and their translation to the C API."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy

from .. import _native, _runtime, capi
from .._arguments import items_of, naming_option, to_enum, to_integer, to_json, to_switch
from .._logging.delivery import LogCallback
from .._runtime.backends import own_backends, python_backend_of
from .._tensor import cuda
from ..capi import InstanceGroupKind, LogFormat, ModelControlMode, RateLimitMode
from .release import Target

StrPath: TypeAlias = str | os.PathLike[str]
Settings: TypeAlias = Mapping[str, Mapping[str, str | int | float | bool | os.PathLike[str]]]
ControlModeName: TypeAlias = Literal["none", "poll", "explicit"]
RateLimitModeName: TypeAlias = Literal["off", "exec_count"]
LogFormatName: TypeAlias = Literal["default", "iso8601"]
PythonBackendName: TypeAlias = Literal["auto", "in_process", "worker", "subprocess"]


@dataclass(slots=True)
class RateLimiterResource:
    """How many of a resource the rate limiter has on a device; device -1 stands for each device."""

    name: str
    count: int
    device: int = -1


@dataclass(slots=True)
class ModelLoadDeviceLimit:
    """The share of a device's memory above which no more models are loaded on it."""

    kind: InstanceGroupKind | Literal["gpu"]
    device: int
    fraction: float


@dataclass(slots=True)
class Options:
    """The settings of a `Server`. They are read and checked when it starts."""

    model_repository: StrPath | Sequence[StrPath] = field(default_factory=list)
    """One folder of models, or several. With none, the default control mode is explicit."""
    server_id: str = "triton"
    """The name in the server's metadata."""
    model_control_mode: ModelControlMode | ControlModeName = ModelControlMode.NONE
    """Load every model at start, follow `poll_model_repository`, or obey `load` and `unload`."""
    startup_models: Sequence[str] = field(default_factory=list)
    """The models to load at start in explicit mode; `["*"]` is all of them."""
    strict_model_config: bool = False
    """Require complete model configs, so that backends fill nothing in."""
    rate_limiter_mode: RateLimitMode | RateLimitModeName = RateLimitMode.OFF
    """Whether model instances wait for the resources that their configs name."""
    rate_limiter_resources: Sequence[RateLimiterResource] = field(default_factory=list)
    """What the rate limiter has to hand out."""
    pinned_memory_pool_size: int = 1 << 28
    """Bytes of page-locked host memory for GPU transfers. None is taken without a GPU."""
    cuda_memory_pool_sizes: Mapping[int, int] = field(default_factory=dict)
    """Bytes that Triton sets aside on each GPU, by device number."""
    cache_config: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    """The response cache and its settings, such as `{"local": {"size": 1 << 20}}`."""
    cache_directory: StrPath | None = None
    """Where caches are found. The default is the runtime's folder."""
    min_supported_compute_capability: float = 6.0
    """GPUs below this compute capability are left unused."""
    exit_on_error: bool = True
    """Make `start` raise if any model fails to load."""
    strict_readiness: bool = True
    """Make `ready` true only while every model that should be served can answer."""
    exit_timeout: int = 30
    """Seconds that `stop` waits for requests to finish and models to unload."""
    buffer_manager_thread_count: int = 0
    """Threads that copy tensors. Only one server in a process's life can set this."""
    model_load_thread_count: int = 4
    """How many models load at once."""
    model_load_retry_count: int = 0
    """How often a failed load is tried again."""
    model_namespacing: bool = False
    """Allow one model name in several repositories."""
    enable_peer_access: bool = True
    """Let GPUs read each other's memory."""
    log_file: StrPath | None = None
    """A file to append the log to, in place of the standard streams."""
    log_info: bool = False
    """Log progress, warnings and errors."""
    log_warn: bool = False
    """Log warnings and errors."""
    log_error: bool = False
    """Log errors."""
    log_format: LogFormat | LogFormatName = LogFormat.DEFAULT
    """The form of the timestamps in the log."""
    log_verbose: int = 0
    """From 1 up, log everything, in growing detail."""
    log_callback: LogCallback | None = None
    """Gets each record as `(level, filename, line, timestamp_us, message)`, on our own thread."""
    metrics: bool = True
    """Collect metrics."""
    gpu_metrics: bool = True
    """Collect the load, memory and power of the GPUs, if there are any."""
    cpu_metrics: bool = True
    """Collect the load and memory of the host."""
    metrics_interval: int = 2000
    """Milliseconds between samples of the GPU and CPU metrics."""
    backend_directory: StrPath | None = None
    """Where backends are found. The default is the runtime's folder."""
    repo_agent_directory: StrPath | None = None
    """Where repository agents are found. The default is the runtime's folder."""
    model_load_device_limits: Sequence[ModelLoadDeviceLimit] = field(default_factory=list)
    """How full a device may get before loads on it are refused."""
    backend_configuration: Settings = field(default_factory=dict)
    """Settings by backend name; those under `""` go to every backend."""
    host_policies: Settings = field(default_factory=dict)
    """NUMA settings by policy name."""
    metrics_configuration: Settings = field(default_factory=dict)
    """Settings of the metrics; the general ones are under `""`."""
    model_config_name: str | None = None
    """Prefer `configs/<name>.pbtxt` in a model's folder to its `config.pbtxt`."""
    cuda_virtual_address_sizes: Mapping[int, int] = field(default_factory=dict)
    """Bytes of address space for growable memory on each GPU, by device number."""
    python_backend: PythonBackendName | None = None
    """Where Python models run. The default is TRITONBIND_PYTHON_BACKEND, else `auto`."""
    logger: logging.Logger | None = None
    """Gets Triton's log as records, at the levels that it has enabled when the server starts."""
    cpu_only: bool = False
    """Run on the CPU what the configs put on a GPU, without their GPU accelerators."""


# The options that go to one C setter as they are. The log's are applied by `_logging`.
_SETTERS = {
    "server_id": "set_server_id",
    "strict_model_config": "set_strict_model_config",
    "pinned_memory_pool_size": "set_pinned_memory_pool_byte_size",
    "min_supported_compute_capability": "set_min_supported_compute_capability",
    "strict_readiness": "set_strict_readiness",
    "exit_timeout": "set_exit_timeout",
    "buffer_manager_thread_count": "set_buffer_manager_thread_count",
    "model_load_thread_count": "set_model_load_thread_count",
    "model_load_retry_count": "set_model_load_retry_count",
    "model_namespacing": "set_model_namespacing",
    "enable_peer_access": "set_enable_peer_access",
    "metrics": "set_metrics",
    "gpu_metrics": "set_gpu_metrics",
    "cpu_metrics": "set_cpu_metrics",
    "metrics_interval": "set_metrics_interval",
    "repo_agent_directory": "set_repo_agent_directory",
    "model_config_name": "set_model_config_name",
}
_DEVICE_SETTERS = {
    "cuda_memory_pool_sizes": "set_cuda_memory_pool_byte_size",
    "cuda_virtual_address_sizes": "set_cuda_virtual_address_size",
}
_SETTINGS_SETTERS = {
    "backend_configuration": "set_backend_config",
    "host_policies": "set_host_policy",
    "metrics_configuration": "set_metrics_config",
}
_DEFAULTS = Options()


def to_server_options(
    options: Options, mode: ModelControlMode, repositories: Iterable[StrPath]
) -> capi.ServerOptions:
    """Check the options and translate all but those of the log, for a core in this `mode`."""
    # capi's own defaults follow TRITONBIND_PYTHON_BACKEND, which `python_backend` overrides.
    result = _native.bare_server_options()
    result.set_repo_agent_directory(_runtime.current().repo_agent_directory)
    _set_plain_values(result, options)
    _set_cache(result, options)
    for path in repositories:
        result.set_model_repository_path(path)
    _set_models(result, options, mode)
    _set_limits(result, options)
    _set_settings(result, options)
    result.set_backend_directory(_backend_directory(options))
    # Triton's own check destroys the memory pools of every server; `control` makes it instead.
    to_switch(options.exit_on_error, "exit_on_error")
    result.set_exit_on_error(False)
    if not cuda.device_count():
        result.set_gpu_metrics(False)
        result.set_pinned_memory_pool_byte_size(0)
    return result


def repository_paths(options: Options) -> list[StrPath]:
    """The repositories, however many were given."""
    given = options.model_repository
    if given is None:
        raise capi.InvalidArgumentError("give a folder, or leave the option out to have none")
    return [given] if isinstance(given, str | os.PathLike) else list(given)


def startup_model_names(options: Options) -> list[str]:
    """The models that a start loads, where `["*"]` is all of them."""
    mode = to_enum(ModelControlMode, options.model_control_mode, "model_control_mode")
    given = options.startup_models
    names = [given] if isinstance(given, str) else list(given)
    if mode == ModelControlMode.EXPLICIT:
        return names
    if names:
        raise capi.InvalidArgumentError("it needs model_control_mode='explicit'")
    return ["*"]


def control_mode(options: Options) -> ModelControlMode:
    """The mode that users get. With no repository, models can come only on request."""
    mode = to_enum(ModelControlMode, options.model_control_mode, "model_control_mode")
    with naming_option("model_repository"):
        is_empty = not repository_paths(options)
    return ModelControlMode.EXPLICIT if is_empty and mode == ModelControlMode.NONE else mode


def has_nvidias_python(options: Options) -> bool:
    """Whether a `model.py` runs in NVIDIA's backend."""
    directory = _backend_directory(options)
    return (directory / "python").exists() and python_backend_of(directory) == "subprocess"


def target_of(options: Options) -> Target:
    cpu_only = to_switch(options.cpu_only, "cpu_only")
    return Target(cpu_only, own_backends(_backend_directory(options)))


def _backend_directory(options: Options) -> Path:
    with naming_option("backend_directory"):
        base = None if options.backend_directory is None else Path(options.backend_directory)
    return _runtime.backend_directory(options.python_backend, base)


def _set_plain_values(result: capi.ServerOptions, options: Options) -> None:
    for name, setter in _SETTERS.items():
        value, default = getattr(options, name), getattr(_DEFAULTS, name)
        if isinstance(default, bool):
            value = to_switch(value, name)
        elif isinstance(default, int):
            # With no thread to load them, models would be waited for without end.
            value = to_integer(value, name, minimum=int(name == "model_load_thread_count"))
        elif value is None and default is None:
            continue
        with naming_option(name):
            try:
                getattr(result, setter)(value)
            except capi.UnsupportedError:
                # A core that lacks a setting can still run those who did not ask for it.
                if value != default:
                    raise


def _set_models(result: capi.ServerOptions, options: Options, mode: ModelControlMode) -> None:
    result.set_model_control_mode(mode)
    with naming_option("startup_models"):
        names = startup_model_names(options)
        if mode == ModelControlMode.EXPLICIT:
            for name in names:
                result.set_startup_model(name)


def _set_limits(result: capi.ServerOptions, options: Options) -> None:
    mode = to_enum(RateLimitMode, options.rate_limiter_mode, "rate_limiter_mode")
    result.set_rate_limiter_mode(mode)
    with naming_option("rate_limiter_resources"):
        for resource in _each(options.rate_limiter_resources, RateLimiterResource):
            result.add_rate_limiter_resource(resource.name, resource.count, resource.device)
    with naming_option("model_load_device_limits"):
        for limit in _each(options.model_load_device_limits, ModelLoadDeviceLimit):
            kind = to_enum(InstanceGroupKind, limit.kind, "kind")
            result.set_model_load_device_limit(kind, limit.device, limit.fraction)
    for name, setter in _DEVICE_SETTERS.items():
        with naming_option(name):
            for device, size in items_of(getattr(options, name)):
                getattr(result, setter)(device, size)


def _set_cache(result: capi.ServerOptions, options: Options) -> None:
    """Triton opens our cache, which guards the one that was asked for."""
    with naming_option("cache_directory"):
        given = options.cache_directory
        base = _runtime.current().cache_directory if given is None else Path(os.fsdecode(given))
        result.set_cache_directory(_runtime.cache_directory(base))
    with naming_option("cache_config"):
        caches = [(name, dict(items_of(each))) for name, each in items_of(options.cache_config)]
        if len(caches) > 1:
            raise capi.InvalidArgumentError("Triton takes only one cache")
        for name, settings in caches:
            library = base.absolute() / name / f"libtritoncache_{name}.so"
            result.set_cache_config(_runtime.OWN_CACHE, f"{to_json(settings)}\n{library}")


def _set_settings(result: capi.ServerOptions, options: Options) -> None:
    for name, setter in _SETTINGS_SETTERS.items():
        with naming_option(name):
            for group, settings in items_of(getattr(options, name)):
                for setting, value in items_of(settings):
                    getattr(result, setter)(group, setting, _setting_text(value))


def _setting_text(value: object) -> str:
    if isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, int | float | numpy.number | numpy.bool_):
        return to_json(value)
    raise TypeError(f"a setting must be text, a number, a bool or a path, not {value!r}")


def _each(values: Iterable[object], kind: type) -> Iterator[Any]:
    for value in values:
        if not isinstance(value, kind):
            raise TypeError(f"expected a {kind.__name__}, not {value!r}")
        yield value
