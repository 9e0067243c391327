"""Completes a model's configuration from its graph, and checks one against the other.

Shapes are those that NVIDIA's ONNX backend gives, so that its clients keep working.
"""

from __future__ import annotations

import dataclasses

from _tritonbind_model.api.monitoring import Logger
from _tritonbind_model.outputs import states

from ....capi import InvalidArgumentError, UnsupportedError
from ....config._inputs import added_inputs, controls
from .config import Config, model_dims, with_asked_batching


@dataclasses.dataclass(frozen=True)
class Port:
    """One input or output."""

    type_name: str
    """Such as `tensor(float)` or `seq(map(int64,tensor(float)))`."""
    data_type: str | None
    """Such as `TYPE_FP32`, or None if Triton cannot carry it."""
    dims: list[int]
    """-1 is any extent. A scalar has none, and nor has a tensor of unknown rank."""
    has_rank: bool = True
    is_optional: bool = False

    @property
    def is_scalar(self) -> bool:
        return self.has_rank and not self.dims


@dataclasses.dataclass(frozen=True)
class Graph:
    """What a model's file says that it takes and gives."""

    inputs: dict[str, Port]
    outputs: dict[str, Port]
    initializers: dict[str, Port] = dataclasses.field(default_factory=dict)
    """Weights that a request may replace. A configuration has them only if its author wants."""


def completed(config: Config, graph: Graph, default_max_batch_size: int) -> Config:
    """A copy with the batching, and the inputs or outputs, that `config` leaves out."""
    result = with_asked_batching(config)
    ports = [*graph.inputs.values(), *graph.outputs.values()]
    # A sequence or a map has no dimensions. It is refused below, if it is needed.
    tensors = [port for port in ports if port.data_type]
    if not config["max_batch_size"] and all(port.dims[:1] == [-1] for port in tensors):
        # A free first dimension need not be a batch: a softmax may run along it.
        result["max_batch_size"] = max(default_max_batch_size, 0)
        if not config.keys() & {"dynamic_batching", "sequence_batching"}:
            Logger.log_info(
                f"model {config['name']!r} runs each request alone. If the rows of its first "
                "dimension are independent, batch them with max_batch_size in its config.pbtxt"
            )
    is_batched = result["max_batch_size"] > 0
    if not (config["input"] or config["batch_input"]):
        # The scheduler adds these to each request; a client must not.
        added = {name for name, _ in added_inputs(config)}
        result["input"] = [
            _describe("input", name, port, is_batched)
            for name, port in graph.inputs.items()
            if name not in added
        ]
    if not config["output"]:
        result["output"] = [
            _describe("output", name, port, is_batched) for name, port in graph.outputs.items()
        ]
    return result


def _describe(kind: str, name: str, port: Port, is_batched: bool) -> Config:
    dims = _open_dims(port)[1:] if is_batched else _open_dims(port)
    dims = dims if port.has_rank else [-1]
    tensor: Config = {"name": name, "data_type": _data_type(f"{kind} {name!r}", port)}
    # Triton has no tensors without dimensions.
    tensor["dims"] = dims or [1]
    if is_batched and not dims:
        tensor["reshape"] = {"shape": []}
    if kind == "input" and port.is_optional and not is_batched:
        tensor["optional"] = True
    return tensor


def _open_dims(port: Port) -> list[int]:
    """A configuration cannot fix an extent at 0."""
    return [extent or -1 for extent in port.dims]


def check(config: Config, graph: Graph) -> None:
    """Raise if the configuration contradicts the graph."""
    _check_inputs(config, graph)
    scattered = {name for each in config["batch_output"] for name in each["target_name"]}
    for tensor in config["output"]:
        what = f"output {tensor['name']!r}"
        port = _matching_port(what, tensor["name"], tensor["data_type"], graph.outputs)
        if tensor["name"] not in scattered:
            _check_shape(what, model_dims(tensor), port, config, is_exact=True)
    for state in states(config):
        name = state["output_name"]
        _matching_port(f"state output {name!r}", name, state["data_type"], graph.outputs)


def _check_inputs(config: Config, graph: Graph) -> None:
    ports = graph.inputs | graph.initializers
    for tensor in config["input"]:
        what = f"input {tensor['name']!r}"
        port = _matching_port(what, tensor["name"], tensor["data_type"], ports)
        if tensor["optional"] and config["max_batch_size"]:
            raise InvalidArgumentError(f"{what} is optional, which needs max_batch_size 0")
        if tensor["optional"] and tensor["name"] in graph.inputs and not port.is_optional:
            raise InvalidArgumentError(
                f"{what} is optional in the configuration, but the graph has no default for it"
            )
        if not tensor["allow_ragged_batch"]:
            _check_shape(what, model_dims(tensor), port, config, is_exact=False)
        elif port.has_rank and port.dims != [-1]:
            raise InvalidArgumentError(
                f"{what} is ragged, so it needs shape [-1] in the graph, not {port.dims}"
            )
    provided = {tensor["name"] for tensor in config["input"]}
    for name, data_type in added_inputs(config):
        _matching_port(f"input {name!r}", name, data_type, ports)
        provided.add(name)
    for name, _ in controls(config):
        _check_shape(f"control input {name!r}", [1], ports[name], config, is_exact=False)
    for name, port in graph.inputs.items():
        if name not in provided and not port.is_optional:
            raise InvalidArgumentError(
                f"the graph needs input {name!r}, but the configuration has only {sorted(provided)}"
            )


def _matching_port(what: str, name: str, data_type: str, ports: dict[str, Port]) -> Port:
    if name not in ports:
        raise InvalidArgumentError(
            f"the configuration has {what}, but the graph has only {list(ports)}"
        )
    found = _data_type(what, ports[name])
    if found != data_type:
        raise InvalidArgumentError(
            f"{what} is {data_type} in the configuration, but {found} in the graph"
        )
    return ports[name]


def _data_type(what: str, port: Port) -> str:
    if port.data_type is not None:
        return port.data_type
    if port.type_name.startswith("tensor("):
        problem = "Triton has no such type: cast it in the graph"
    else:
        problem = (
            "Triton carries only tensors, not sequences or maps: export the model with tensors "
            "(for scikit-learn, with zipmap=False)"
        )
    raise UnsupportedError(f"{what} is {port.type_name} in the graph, and {problem}")


def _check_shape(what: str, dims: list[int], port: Port, config: Config, is_exact: bool) -> None:
    """Unless `is_exact`, the configuration may fix an extent that the graph leaves open."""
    if not port.has_rank:
        return
    # A scalar input holds for a whole batch, but a scalar output cannot be dealt out.
    is_shared = port.is_scalar and not is_exact
    if config["max_batch_size"] and port.dims[:1] != [-1] and not is_shared:
        raise _cannot_batch(what, port, config)
    shape = [-1, *dims] if config["max_batch_size"] else dims
    if port.dims:
        fits = len(shape) == len(port.dims) and all(
            extent == given or (extent == -1 and not is_exact)
            for extent, given in zip(_open_dims(port), shape, strict=True)
        )
    else:
        fits = all(extent == 1 for extent in dims)
    if not fits:
        batch = ", with its batch dimension" if config["max_batch_size"] else ""
        found = port.dims or "a scalar, which needs dims [1],"
        raise InvalidArgumentError(
            f"{what} has shape {shape} in the configuration{batch}, but {found} in the graph"
        )


def _cannot_batch(what: str, port: Port, config: Config) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"max_batch_size is {config['max_batch_size']}, but {what} has shape {port.dims} in the "
        "graph: batching needs a first dimension of any extent, or else max_batch_size 0"
    )
