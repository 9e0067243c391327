"""What a configuration says of outputs and states, as the native `OutputRules` reads it."""

from typing import Any, TypeAlias

from .enums import DataType
from .failure import Failure

STRICT_PARAMETER = "strict_outputs"
IDEMPOTENT_PARAMETER = "idempotent"
ANY_RANK_PARAMETER = "any_rank_outputs"

# A name, a type, the shapes that it may have, and whether Triton reshapes it.
Spec: TypeAlias = tuple[str, DataType, list[list[int]], bool]


def switch(config: dict[str, Any], key: str, *, default: bool) -> bool:
    """An entry of the configuration's `parameters` that is "true" or "false"."""
    text = config["parameters"].get(key, {}).get("string_value", str(default).lower())
    if text not in ("true", "false"):
        raise Failure(f"{key} must be 'true' or 'false', not {text!r}")
    return bool(text == "true")


def output_specs(config: dict[str, Any]) -> list[Spec]:
    specs = []
    for output in config["output"]:
        is_reshaped, dims = "reshape" in output, output["dims"]
        if is_reshaped:
            shapes = [_batched(output["reshape"]["shape"], config)]
        elif switch(config, ANY_RANK_PARAMETER, default=False):
            shapes = [[-1] * rank for rank in range(33)]
        else:
            # Many models leave the batch dimension out, NVIDIA's own among them.
            shapes = [_batched(dims, config), dims]
        specs.append((output["name"], _data_type(output["data_type"]), shapes, is_reshaped))
    return specs


def states(config: dict[str, Any]) -> list[dict[str, Any]]:
    """The tensors that Triton keeps between the requests of a sequence."""
    return list(config.get("sequence_batching", {}).get("state", ()))


def state_specs(config: dict[str, Any]) -> list[Spec]:
    _require_same_order(states(config))
    return [
        (
            each["output_name"],
            _data_type(each["data_type"]),
            [_batched(each["dims"], config)],
            False,
        )
        for each in states(config)
    ]


def blank_states(config: dict[str, Any]) -> list[str]:
    """The inputs of the states that have no initial value."""
    for each in states(config):
        if not each["dims"] and any("data_file" in first for first in each["initial_state"]):
            raise Failure(
                f"Triton would ignore the data_file of state {each['input_name']!r}: "
                "give it dims [1]"
            )
    return [each["input_name"] for each in states(config) if not each["initial_state"]]


def _batched(dims: list[int], config: dict[str, Any]) -> list[int]:
    return [-1, *dims] if config["max_batch_size"] else dims


def _require_same_order(states: list[dict[str, Any]]) -> None:
    """Triton pairs the states' inputs and outputs by sorting their names."""
    by_output = sorted(states, key=lambda state: str(state["output_name"]))
    inputs = sorted(state["input_name"] for state in states)
    for state, name in zip(by_output, inputs, strict=True):
        if state["input_name"] != name and not state.get("use_same_buffer_for_input_output"):
            raise Failure(
                f"Triton would feed state {state['output_name']!r} to {name!r}, not to "
                f"{state['input_name']!r}: name the states so that their inputs and their outputs "
                "sort in the same order"
            )


def _data_type(name: str) -> DataType:
    return DataType.BYTES if name == "TYPE_STRING" else DataType[name.removeprefix("TYPE_")]
