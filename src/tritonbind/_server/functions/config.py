"""The configuration of a function, from the arguments of `Server.add_model`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from _tritonbind_model.outputs import IDEMPOTENT_PARAMETER, STRICT_PARAMETER

from ... import capi
from ..._arguments import to_integer, to_switch
from ..._tensor.dtypes import DataTypeLike, to_config_type, to_data_type
from ...config._forms import as_dict

TensorSpecs: TypeAlias = "Mapping[str, DataTypeLike | tuple[DataTypeLike, Sequence[int]]]"

BACKEND = "tritonbind"
_INT32_MAX = 2**31 - 1


def from_arguments(
    inputs: TensorSpecs | None,
    outputs: TensorSpecs | None,
    max_batch_size: int,
    max_queue_delay_microseconds: int,
    instance_count: int,
    python_backend: str | None,
    idempotent: bool,
) -> dict[str, Any]:
    """The settings that differ from their defaults."""
    config: dict[str, Any] = {}
    for kind, specs in ("input", inputs), ("output", outputs):
        if specs is not None:
            config[kind] = _tensors(specs, kind)
    if batch := to_integer(max_batch_size, "max_batch_size", 0, _INT32_MAX):
        config["max_batch_size"] = batch
    if delay := to_integer(max_queue_delay_microseconds, "max_queue_delay_microseconds", 0, 2**63):
        config["dynamic_batching"] = {"max_queue_delay_microseconds": delay}
    if (count := to_integer(instance_count, "instance_count", 1, _INT32_MAX)) > 1:
        config["instance_group"] = [{"kind": "KIND_CPU", "count": count}]
    parameters = {} if python_backend is None else {"python_backend": python_backend}
    if not to_switch(idempotent, "idempotent"):
        parameters[IDEMPOTENT_PARAMETER] = "false"
    if parameters:
        config["parameters"] = {key: {"string_value": text} for key, text in parameters.items()}
    return config


def completed(
    name: str, arguments: dict[str, Any], given: Mapping[str, object] | None, is_streaming: bool
) -> dict[str, Any]:
    """The arguments, the caller's own configuration, and then the defaults."""
    fixed = {"name": name, "backend": BACKEND}
    policy = {"model_transaction_policy": {"decoupled": is_streaming}}
    config = merged(arguments | fixed | policy, given)
    batch = config.get("max_batch_size", 0)
    for kind in "input", "output":
        if kind not in config:
            raise TypeError(f"add_model needs {kind}s, or a config with {kind!r}")
        for tensor in config[kind]:
            _complete_tensor(kind, tensor, batch)
    if batch and not config["input"]:
        raise capi.InvalidArgumentError("a model with a max_batch_size needs an input")
    if not batch and "dynamic_batching" in arguments:
        raise capi.InvalidArgumentError("max_queue_delay_microseconds needs a max_batch_size")
    if batch and "sequence_batching" not in config:
        config.setdefault("dynamic_batching", {})
    config.setdefault("instance_group", [{"kind": "KIND_CPU", "count": 1}])
    parameters = config.setdefault("parameters", {})
    parameters.setdefault(STRICT_PARAMETER, {"string_value": "true"})
    return config


def merged(ours: Mapping[str, object], given: Mapping[str, object] | None) -> dict[str, Any]:
    """Both configurations, which must not contradict each other."""
    config: dict[str, Any] = _merged(
        as_dict(ours), as_dict({} if given is None else given), "config"
    )
    return config


def _merged(ours: Any, theirs: Any, place: str) -> Any:
    if isinstance(ours, dict):
        both = ours.keys() & theirs.keys()
        return (
            ours
            | theirs
            | {key: _merged(ours[key], theirs[key], f"{place}[{key!r}]") for key in both}
        )
    if place in ("config['input']", "config['output']"):
        ours, theirs = ({each.get("name"): each for each in side} for side in (ours, theirs))
        return list(_merged(ours, theirs, place).values())
    if ours != theirs:
        raise capi.InvalidArgumentError(
            f"{place} is {theirs!r}, but the other arguments of add_model make it {ours!r}"
        )
    return ours


def _tensors(specs: TensorSpecs, kind: str) -> list[dict[str, Any]]:
    if not isinstance(specs, Mapping):
        raise TypeError(f"{kind}s must map each name to a data type, or to a (type, shape) pair")
    tensors = []
    for name, spec in specs.items():
        if not isinstance(name, str) or not name or "\0" in name:
            raise capi.InvalidArgumentError(f"{name!r} cannot be the name of an {kind}")
        pair: Any = spec if isinstance(spec, tuple | list) else (spec, [-1])
        if len(pair) != 2 or not isinstance(pair[1], Sequence):
            raise TypeError(f"{kind} {name!r} needs a pair such as ('FP32', [3]), not {spec!r}")
        dims = [to_integer(each, f"a dimension of {name!r}", -1, 2**63 - 1) for each in pair[1]]
        data_type = to_config_type(to_data_type(pair[0]))
        tensors.append({"name": name, "data_type": data_type, "dims": dims})
    return tensors


def _complete_tensor(kind: str, tensor: dict[str, Any], batch: int) -> None:
    for field in "name", "data_type", "dims":
        if field not in tensor:
            raise capi.InvalidArgumentError(f"the config's {kind} {tensor} has no {field!r}")
    if 0 in tensor["dims"] or not (tensor["dims"] or batch):
        raise capi.InvalidArgumentError(
            f"{kind} {tensor['name']!r} needs dimensions that are positive or -1, "
            f"not {tensor['dims']}"
        )
    if not tensor["dims"]:
        tensor |= {"dims": [1], "reshape": {"shape": []}}
