"""What a request must know of the schedulers that it will meet, itself or in its steps."""

from __future__ import annotations

import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypedDict

from .. import _native
from .._tensor.dtypes import to_data_type
from ..capi import DataType, InvalidArgumentError, Server
from .ensemble import Step

if TYPE_CHECKING:
    from .signature import Signature

_FIRST_VERSION_TO_FAIL_STEPS_SAFELY = 2, 69  # r26.05


class Guards(TypedDict):
    """What the native guards need to know about the steps, at any depth."""

    submit_may_block: bool
    has_cached_steps: bool
    # Whether the bytes that a cached step is given are enough to tell what its answer must be.
    bytes_tell_steps: bool
    has_parallel_steps: bool
    # These two count only with parallel steps.
    has_own_steps: bool
    has_only_own_steps: bool
    queues: list[tuple[str, int]]
    sequences: list[tuple[str, int]]


@dataclass(frozen=True)
class Scheduling:
    """Of a model, or of all the steps of an ensemble, at any depth."""

    guards: Guards
    queue_timeout: int
    """The queues apply a request's timeout only if it is below this."""
    sequence_id_types: frozenset[DataType]
    """Of the control inputs that get a sequence's id."""
    configs: list[Any]
    """Of the models that are no ensembles. That of an unknown step is empty."""
    is_own: frozenset[bool]
    """For each model: whether our backend runs it, and its responses go on at once."""

    def require_sequence_id(self, given: int | str) -> None:
        """Triton copies the id into a control input whatever its type and size."""
        for data_type in self.sequence_id_types:
            if not _fits(given, data_type):
                kind = "text" if data_type is DataType.BYTES else f"an integer of {data_type.name}"
                raise InvalidArgumentError(
                    f"the sequence's correlation ID is {given!r}, but the model needs {kind}"
                )


def _fits(sequence_id: int | str, data_type: DataType) -> bool:
    if isinstance(sequence_id, str) or data_type is DataType.BYTES:
        return isinstance(sequence_id, str) and data_type is DataType.BYTES
    if data_type is DataType.INT32:
        # A negative id comes from the network as its two's complement.
        return not 2**31 <= sequence_id < 2**64 - 2**31
    return data_type is not DataType.UINT32 or sequence_id < 2**32


def of_model(server: Server, config: Any) -> Scheduling:
    name, batching = config["name"], config.get("dynamic_batching", {})
    policies = [batching.get("default_queue_policy", {})]
    policies += batching.get("priority_queue_policy", {}).values()
    sizes = [size for each in policies if (size := int(each.get("max_queue_size", 0)))]
    sequencing = config.get("sequence_batching", {})
    needs_ids = "sequence_batching" in config and not sequencing.get("iterative_sequence")
    keeps_order = any(
        each.get("preserve_ordering") for each in (batching, sequencing.get("oldest", {}))
    )
    is_own = _native.is_own_model(server, name)
    return Scheduling(
        {
            "submit_may_block": False,
            "has_cached_steps": False,
            "bytes_tell_steps": True,
            "has_parallel_steps": False,
            "has_own_steps": False,
            "has_only_own_steps": False,
            "queues": [(name, min(sizes))] if sizes else [],
            "sequences": [(name, int(sequencing["max_sequence_idle_microseconds"]))]
            if needs_ids
            else [],
        },
        min(
            int(each["default_timeout_microseconds"]) if each.get("allow_timeout_override") else 0
            for each in policies
        ),
        frozenset(
            to_data_type(control["data_type"])
            for each in sequencing.get("control_input", ())
            for control in each["control"]
            if control["kind"] == "CONTROL_SEQUENCE_CORRID"
        ),
        [config],
        frozenset({is_own, is_own and not keeps_order}),
    )


def of_ensemble(
    server: Server, config: Any, steps: Sequence[tuple[Step, Signature | None]]
) -> Scheduling:
    """`steps` has the signature of each step's model, where that is known."""
    known = [(step, model) for step, model in steps if model is not None]
    parts = [model.scheduling for _, model in known]
    is_own = frozenset[bool]().union(*(each.is_own for each in parts))
    if has_unknown := len(known) < len(steps):
        is_own |= {True, False}
    has_stream = any(model.is_decoupled for _, model in known)
    is_parallel = _needs_guards(server) and (
        has_stream
        or any(each.guards["has_parallel_steps"] for each in parts)
        or not _is_chain([step for step, _ in steps])
    )
    # A stream may give the steps after it sequences of its own, by response parameters.
    produced = {name for step, _ in steps if has_stream for name in step.outputs}
    cached = [(step, model) for step, model in known if _meets_a_cache(model)]
    is_limited = int(config["ensemble_scheduling"].get("max_inflight_requests", 0)) > 0
    return Scheduling(
        {
            # Triton submits an ensemble's first steps on the caller's thread.
            "submit_may_block": is_limited or any(it.guards["submit_may_block"] for it in parts),
            "has_cached_steps": has_unknown or bool(cached),
            "bytes_tell_steps": not has_unknown and all(_is_told_by_bytes(*it) for it in cached),
            "has_parallel_steps": is_parallel,
            "has_own_steps": is_parallel and True in is_own,
            "has_only_own_steps": is_parallel and False not in is_own,
            "queues": [queue for each in parts for queue in each.guards["queues"]],
            "sequences": [
                sequence
                for step, model in known
                if produced.isdisjoint(step.inputs)
                for sequence in model.scheduling.guards["sequences"]
            ],
        },
        0 if is_parallel else min((each.queue_timeout for each in parts), default=0),
        frozenset[DataType]().union(*(each.sequence_id_types for each in parts)),
        [config for each in parts for config in each.configs] + [{}] * has_unknown,
        is_own,
    )


def _meets_a_cache(model: Signature) -> bool:
    return model.is_cached or model.scheduling.guards["has_cached_steps"]


def _is_told_by_bytes(step: Step, model: Signature) -> bool:
    has_one_shape = model.bytes_tell_shapes or not model.is_cached
    asks_for_all = step.output_count == len(model.outputs)
    return has_one_shape and asks_for_all and model.scheduling.guards["bytes_tell_steps"]


def _is_chain(steps: list[Step]) -> bool:
    """Whether only one step at a time can be ready."""
    while steps:
        pending = set(itertools.chain.from_iterable(step.outputs for step in steps))
        waiting = [step for step in steps if not pending.isdisjoint(step.inputs)]
        if len(waiting) != len(steps) - 1:
            return False
        steps = waiting
    return True


def _needs_guards(server: Server) -> bool:
    version = json.loads(server.metadata().serialize_to_json())["version"]
    return tuple(map(int, version.split(".")[:2])) < _FIRST_VERSION_TO_FAIL_STEPS_SAFELY
