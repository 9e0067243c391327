"""The inputs that Triton adds to a client's. The configuration may leave defaults out."""

from collections.abc import Iterator
from typing import Any

from _tritonbind_model.outputs import states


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
