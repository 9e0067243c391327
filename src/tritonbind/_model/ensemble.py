"""What the request path has to know about an ensemble's steps."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypedDict

from ..config import FullModelConfig

if TYPE_CHECKING:
    from .signature import Signature


class Step(NamedTuple):
    """A model, and the ensemble's names for its tensors."""

    model: tuple[str, int]
    inputs: frozenset[str]
    outputs: frozenset[str]
    # How many of the model's outputs it asks for.
    output_count: int
    # Whether one of the ensemble's own outputs comes from here, and goes on to another step.
    is_tapped: bool


class Hazards(TypedDict):
    """What the guards need to know about the steps, at any depth."""

    submit_may_block: bool
    has_cached_steps: bool
    # Whether the bytes that a cached step is given are enough to tell what its answer must be.
    bytes_tell_steps: bool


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


def hazards_of(config: FullModelConfig, steps: list[tuple[Step, Signature | None]]) -> Hazards:
    """`steps` has the signature of each step's model, where that is known."""
    known = [(step, model) for step, model in steps if model is not None]
    cached = [
        (step, model)
        for step, model in known
        if model.is_cached or model.hazards["has_cached_steps"]
    ]
    has_unknown = len(known) < len(steps)
    limit = int(config.get("ensemble_scheduling", {}).get("max_inflight_requests", 0))
    return {
        # Triton submits an ensemble's first steps on the caller's thread.
        "submit_may_block": limit > 0 or any(each.hazards["submit_may_block"] for _, each in known),
        "has_cached_steps": has_unknown or bool(cached),
        "bytes_tell_steps": not has_unknown and all(_is_told_by_bytes(*each) for each in cached),
    }


def _is_told_by_bytes(step: Step, model: Signature) -> bool:
    has_one_shape = model.bytes_tell_shapes or not model.is_cached
    asks_for_all = step.output_count == len(model.outputs)
    return has_one_shape and asks_for_all and model.hazards["bytes_tell_steps"]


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
