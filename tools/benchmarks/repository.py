"""Writes a model's files, and what it should answer."""

import functools
from pathlib import Path

from tests.support import write_model
from tools.benchmarks.models import MODELS, files, function_of, named, path_of

DATA_TYPES = {"float32": "FP32", "int64": "INT64", "object": "BYTES"}
_SOURCE = Path(__file__).with_name("python_model.py").read_text()
_STEP = """step {{ model_name: "worker" model_version: -1
  input_map {{ key: "INPUT0" value: "{}" }} output_map {{ key: "OUTPUT0" value: "{}" }} }}"""


@functools.cache
def _outputs(name, floats):
    model = MODELS[name]
    if model.file and not path_of(name).exists():
        path_of(name).write_bytes(model.file[1]())
    return named(function_of(name)(**model.inputs(floats)), model.output)


def expected(name, floats):
    return _outputs(name, floats)[MODELS[name].output]


def tensors(name):
    """The inputs and outputs, as `add_model` takes them."""
    model = MODELS[name]

    def declared(array):
        dims = [-1] * (array.ndim - 1) + [array.shape[-1] if array.ndim > 1 else -1]
        return DATA_TYPES[array.dtype.name], dims[1:] if model.max_batch_size else dims

    both = {"inputs": model.inputs(model.sample), "outputs": _outputs(name, model.sample)}
    return {key: {n: declared(a) for n, a in arrays.items()} for key, arrays in both.items()}


@functools.cache
def repository(name, for_nvidia):
    """A repository of one model. NVIDIA's has a `model.py` for each backend that it lacks here."""
    folder = files() / ("nvidia" if for_nvidia else "own") / name
    folder.mkdir(parents=True)
    if MODELS[name].kind == "ensemble":
        _write(folder, "worker", for_nvidia)
    if not MODELS[name].is_added:
        _write(folder, name, for_nvidia)
    return folder


def _write(folder, name, for_nvidia):
    model, contents = MODELS[name], {}
    lines = [f"max_batch_size: {model.max_batch_size}", model.config]
    for key, declared in tensors(name).items():
        for tensor, (data_type, dims) in declared.items():
            data_type = data_type.replace("BYTES", "STRING")
            lines += [f'{key[:-1]} {{ name: "{tensor}" data_type: TYPE_{data_type} dims: {dims} }}']
    if model.kind == "ensemble":
        steps = _STEP.format("INPUT0", "half") + _STEP.format("half", "OUTPUT0")
        lines += ['platform: "ensemble"', f"ensemble_scheduling {{ {steps} }}"]
        write_model(folder, name, "\n".join(lines))
        return
    backend = "python" if for_nvidia and model.kind != "fixture" else model.kind
    lines += [f'backend: "{backend}"']
    if "instance_group" not in model.config:
        lines += ["instance_group { kind: KIND_CPU }"]
    if model.max_batch_size:
        lines += ["dynamic_batching {}"]
    if model.responses > 1:
        lines += ["model_transaction_policy { decoupled: true }"]
    if backend == "python":
        contents["1/model.py"] = _SOURCE
    elif model.file:
        contents[f"1/{model.file[0]}"] = path_of(name).read_bytes()
    write_model(folder, name, "\n".join(lines), contents)
