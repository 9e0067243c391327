"""The tensors of a configuration, as its model sees them. It may leave defaults out."""

from typing import Any

from _tritonbind_model.outputs import states


def model_dims(tensor: dict[str, Any]) -> list[int]:
    """The shape that the model sees, less the batch dimension."""
    return list(tensor["reshape"].get("shape", ()) if "reshape" in tensor else tensor["dims"])


def output_dims(config: dict[str, Any]) -> dict[str, list[int]]:
    """The `model_dims` of all that the model gives, new states included."""
    dims = {state["output_name"]: list(state.get("dims", ())) for state in states(config)}
    return dims | {output["name"]: model_dims(output) for output in config["output"]}
