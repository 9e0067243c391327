"""The tensors of a configuration, as its model sees them. It may leave defaults out."""

from collections.abc import Iterator
from typing import Any

from _tritonbind_model.outputs import states


def model_dims(tensor: dict[str, Any]) -> list[int]:
    """The shape that the model sees, less the batch dimension."""
    return list(tensor["reshape"].get("shape", ()) if "reshape" in tensor else tensor["dims"])


def added_inputs(config: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """The name and type of each input that does not come from the client."""
    yield from controls(config)
    for state in states(config):
        yield state["input_name"], state["data_type"]
    for batch_input in config.get("batch_input", ()):
        for name in batch_input["target_name"]:
            yield name, batch_input["data_type"]


def controls(config: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Those of them that the sequence batcher signals with."""
    for tensor in config.get("sequence_batching", {}).get("control_input", ()):
        for control in tensor["control"]:
            given = (
                each for each in ("int32", "fp32", "bool") if control.get(f"{each}_false_true")
            )
            flag_type = next(given, None)
            yield tensor["name"], f"TYPE_{flag_type.upper()}" if flag_type else control["data_type"]


def output_dims(config: dict[str, Any]) -> dict[str, list[int]]:
    """The `model_dims` of all that the model gives, new states included."""
    dims = {state["output_name"]: list(state.get("dims", ())) for state in states(config)}
    return dims | {output["name"]: model_dims(output) for output in config["output"]}
