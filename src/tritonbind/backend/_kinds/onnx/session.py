"""Opens an ONNX Runtime session, with the settings that NVIDIA's ONNX backend defines."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from .... import capi
from ...._server.diagnosis import CPU_ONLY_ADVICE
from ..arrays.config import Config
from ..arrays.resources import import_library, usable_cores
from ..arrays.settings import Settings
from .weights import private_copy

onnxruntime = import_library("onnxruntime", "'tritonbind[onnx]'")

Provider: TypeAlias = tuple[str, dict[str, str]]

_LEVELS = {-1: "ORT_ENABLE_BASIC", 1: "ORT_ENABLE_EXTENDED", 2: "ORT_DISABLE_ALL"}
_SESSION_ENTRIES = ("session.", "optimization.", "mlas.", "ep.")
# Its threads would spin for a long while after each run, in case another follows.
_DEFAULT_ENTRIES = {"session.force_spinning_stop": "1"}
_RUN_ENTRY = "memory.enable_memory_arena_shrinkage"

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_TENSORRT, _OPENVINO = "TensorrtExecutionProvider", "OpenVINOExecutionProvider"
_PACKAGES = {
    _CUDA: "onnxruntime-gpu",
    _TENSORRT: "onnxruntime-gpu",
    _OPENVINO: "onnxruntime-openvino",
}
# The CUDA provider's options that may also be parameters of the model, and their other spellings.
_CUDA_VALUES = {
    "cudnn_conv_algo_search": {"0": "EXHAUSTIVE", "1": "HEURISTIC", "2": "DEFAULT"},
    "arena_extend_strategy": {"0": "kNextPowerOfTwo", "1": "kSameAsRequested"},
    "gpu_mem_limit": {},
    "do_copy_in_default_stream": {"true": "1", "false": "0"},
}
_TENSORRT_SWITCHES = (
    "_enable",
    "_native_calibration_table",
    "_dump_subgraphs",
    "_sequential_engine_build",
    "_fp32_fallback",
    "_force_timing_cache",
    "_build_log",
    "_dump_ep_context_model",
)


def open_session(file: Path, config: Config, backend: Settings, gpu: int | None) -> Any:
    """An `InferenceSession` on the CPU, or on the GPU of that number."""
    options, wanted = _session_options(config, backend), providers(config, gpu)
    _require_installed(wanted)
    copies = Settings.of(config).truth("copy_external_weights", True)
    with private_copy(file) if copies else contextlib.nullcontext(file) as source:
        try:
            for library in config.get("model_operations", {}).get("op_library_filename", ()):
                options.register_custom_ops_library(library)
            session = onnxruntime.InferenceSession(source, options, wanted, enable_fallback=False)
        except Exception as error:  # Its errors have no base class of their own.
            cause = str(error).replace(str(source.parent), str(file.parent))
            raise capi.InvalidArgumentError(f"ONNX Runtime cannot load {file}: {cause}") from None
    session.disable_fallback()
    # It goes on with the CPU if a provider's libraries are missing.
    for name, _ in wanted:
        if name not in session.get_providers():
            raise capi.UnavailableError(f"ONNX Runtime could not start {name}; it printed why")
    return session


def is_shareable(config: Config, backend: Settings) -> bool:
    """Whether CPU instances may share a session: a copy would only add weights and idle threads."""
    return _thread_settings(config, backend).integer("intra_op_thread_count", 0) <= 1


def run_options(config: Config) -> Any:
    """The `RunOptions` of every run."""
    options = onnxruntime.RunOptions()
    # The client gets the error. ONNX Runtime would print it too.
    options.log_severity_level = 4
    if (arenas := Settings.of(config).values.get(_RUN_ENTRY)) is not None:
        options.add_run_config_entry(_RUN_ENTRY, arenas)
    return options


def _session_options(config: Config, backend: Settings) -> Any:
    parameters, options = Settings.of(config), onnxruntime.SessionOptions()
    level = _LEVELS.get(config["optimization"].get("graph", {}).get("level"), "ORT_ENABLE_ALL")
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    if parameters.integer("execution_mode", 0, largest=1):
        options.execution_mode = onnxruntime.ExecutionMode.ORT_PARALLEL
    # Left to choose, it counts the whole machine's cores, and binds a thread to each.
    threads = _thread_settings(config, backend)
    options.intra_op_num_threads = threads.integer("intra_op_thread_count", 0) or usable_cores()
    options.inter_op_num_threads = threads.integer("inter_op_thread_count", 0) or usable_cores()
    options.enable_cpu_mem_arena = parameters.truth("enable_mem_arena", True)
    options.enable_mem_pattern = parameters.truth("enable_mem_pattern", True)
    for key, value in {**_DEFAULT_ENTRIES, **backend.values, **parameters.values}.items():
        if key.startswith(_SESSION_ENTRIES):
            options.add_session_config_entry(key, value)
    return options


def _thread_settings(config: Config, backend: Settings) -> Settings:
    """A global pool would bind the program's own sessions too, so each gets one of that size."""
    return backend if backend.truth("enable-global-threadpool", False) else Settings.of(config)


def providers(config: Config, gpu: int | None) -> list[Provider]:
    """The execution providers and their options, the preferred one first."""
    accelerators = config["optimization"].get("execution_accelerators", {})
    result: list[Provider] = []
    if gpu is not None:
        device = {"device_id": str(gpu)}
        on_gpu = _by_name(accelerators.get("gpu_execution_accelerator", ()), "tensorrt", "cuda")
        if "tensorrt" in on_gpu:
            result.append((_TENSORRT, _tensorrt_options(on_gpu["tensorrt"]) | device))
        result.append((_CUDA, _cuda_options(on_gpu.get("cuda", {}), config) | device))
    if _by_name(accelerators.get("cpu_execution_accelerator", ()), "openvino"):
        result.append((_OPENVINO, {"device_type": "CPU"}))
    return [*result, (_CPU, {})]


def _by_name(accelerators: list[Config], *known: str) -> dict[str, dict[str, str]]:
    result = {each["name"]: each["parameters"] for each in accelerators}
    for name in result:
        if name not in known:
            raise capi.InvalidArgumentError(
                f"the execution accelerator {name!r} is not one of {list(known)}"
            )
    return result


def _cuda_options(parameters: Mapping[str, str], config: Config) -> dict[str, str]:
    older = Settings.of(config).values
    options = {**parameters, **{key: older[key] for key in _CUDA_VALUES if key in older}}
    return {key: _CUDA_VALUES.get(key, {}).get(value, value) for key, value in options.items()}


def _tensorrt_options(parameters: Mapping[str, str]) -> dict[str, str]:
    options = {}
    for key, value in parameters.items():
        if key == "precision_mode":
            if value not in ("FP32", "FP16", "BF16", "INT8"):
                raise capi.InvalidArgumentError(
                    f"precision_mode must be FP32, FP16, BF16 or INT8, not {value!r}"
                )
            if value != "FP32":
                options[f"trt_{value.lower()}_enable"] = "True"
            continue
        name = "trt_" + key.removeprefix("trt_").replace("size_bytes", "size")
        # The package, unlike the C API, takes no digit for a switch.
        is_switch = name.endswith(_TENSORRT_SWITCHES)
        options[name] = str(Settings(parameters).truth(key, False)) if is_switch else value
    return options


def has_cuda() -> bool:
    """Whether the installed package can run on a GPU."""
    return _CUDA in onnxruntime.get_available_providers()


def _require_installed(wanted: list[Provider]) -> None:
    for name, _ in wanted:
        if name not in onnxruntime.get_available_providers():
            other = ", or remove that accelerator" if name == _OPENVINO else f". {CPU_ONLY_ADVICE}"
            raise capi.UnsupportedError(
                f"the configuration needs {name}, which this onnxruntime lacks: "
                f"install {_PACKAGES[name]} in its place{other}"
            )
