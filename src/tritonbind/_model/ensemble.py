"""What the request path has to know about an ensemble's steps."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..config import FullModelConfig


class Step(NamedTuple):
    """A model, and the ensemble's names for its tensors."""

    model: tuple[str, int]
    inputs: frozenset[str]
    outputs: frozenset[str]
    # How many of the model's outputs it asks for.
    output_count: int
    # Whether one of the ensemble's own outputs comes from here, and goes on to another step.
    is_tapped: bool


def steps_of(config: FullModelConfig) -> list[Step]:
    """Empty for a model that is no ensemble."""
    steps = config.get("ensemble_scheduling", {}).get("step", ())
    consumed = {name for step in steps for name in step["input_map"].values()}
    tapped = consumed & {each["name"] for each in config["output"]}
    return [
        Step(
            (step["model_name"], int(step["model_version"])),
            frozenset(step["input_map"].values()),
            frozenset(step["output_map"].values()),
            len(step["output_map"]),
            not tapped.isdisjoint(step["output_map"].values()),
        )
        for step in steps
    ]


def prunes_wrongly(steps: Sequence[Step], requested: Iterable[str]) -> bool:
    """Whether Triton, asked for these outputs only, could skip a step that they need.

    It takes each tensor for either an output or the input of a step, never both. Up to r26.06 at
    least, the request then fails with "unexpected deadlock".
    """
    needed, seen = set(requested), set[str]()
    while new := needed - seen:
        seen |= new
        for step in steps:
            if not new.isdisjoint(step.outputs):
                if step.is_tapped:
                    return True
                needed |= step.inputs
    return False
