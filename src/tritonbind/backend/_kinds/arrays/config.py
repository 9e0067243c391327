"""The tensors of a configuration, as its model sees them. It may leave defaults out."""

from typing import Any, TypeAlias

from _tritonbind_model.outputs import states

Config: TypeAlias = dict[str, Any]


def is_complete(config: Config) -> bool:
    """Whether it names both inputs and outputs. Then nothing is added, not even batching."""
    return bool((config["input"] or config["batch_input"]) and config["output"])


def with_asked_batching(config: Config) -> Config:
    """A copy of an incomplete one, where `max_batch_size` is enough to have requests merged."""
    is_asked = config["max_batch_size"] > 1 and "sequence_batching" not in config
    return {"dynamic_batching": {}} | config if is_asked else dict(config)


def model_dims(tensor: dict[str, Any]) -> list[int]:
    """The shape that the model sees, less the batch dimension."""
    return list(tensor["reshape"].get("shape", ()) if "reshape" in tensor else tensor["dims"])


def output_dims(config: Config) -> dict[str, list[int]]:
    """The `model_dims` of all that the model gives, new states included."""
    dims = {state["output_name"]: list(state.get("dims", ())) for state in states(config)}
    return dims | {output["name"]: model_dims(output) for output in config["output"]}
