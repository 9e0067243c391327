"""What the request path needs to know about a model, read once from its configuration."""

from __future__ import annotations

import json
import weakref
from dataclasses import dataclass

from .. import _native
from .._tensor.dtypes import to_data_type
from .._tensor.shapes import fit_shape
from .._tensor.tensor import Tensor, TensorLike, from_typed, has_own_type
from ..capi import DataType, InvalidArgumentError, Server, TritonError
from ..config import FullModelConfig
from .ensemble import Step, steps_of
from .scheduling import Scheduling, of_ensemble, of_model

_SCHEDULERS = {"dynamic_batching", "sequence_batching", "ensemble_scheduling"}


@dataclass(frozen=True)
class Signature:
    """Valid while the server's generation is `generation`."""

    generation: int
    # With the batch dimension.
    inputs: dict[str, tuple[DataType, list[int]]]
    outputs: dict[str, DataType]
    is_batched: bool
    is_decoupled: bool
    # Whether its own thread may submit requests to it: see stream/relay.h.
    can_relay: bool
    # How many rows a batcher may merge for it, or for one of its steps.
    largest_merge: int
    priority_levels: int | None
    steps: list[Step]
    is_cached: bool
    # Whether the bytes of the inputs leave only one shape possible.
    bytes_tell_shapes: bool
    scheduling: Scheduling
    lends_inputs: bool
    default_settings: _native.RequestSettings

    def convert(self, name: str, value: TensorLike) -> Tensor:
        """Make an input of the model's type. A list or a lone value gets the model's rank."""
        if name not in self.inputs:
            known = ", ".join(map(repr, self.inputs)) or "none"
            raise InvalidArgumentError(f"the model has no input {name!r}; it has {known}")
        data_type, declared = self.inputs[name]
        try:
            typed = has_own_type(value)
            tensor = from_typed(value) if typed else Tensor.from_object(value, data_type)
            if tensor.shape and (typed or len(tensor.shape) == len(declared)):
                return tensor
            shape = fit_shape(tensor.shape, declared, self.is_batched)
        except (InvalidArgumentError, ValueError) as error:
            raise InvalidArgumentError(f"input {name!r}: {error}") from None
        return Tensor(tensor.data_type, shape, tensor)

    def require_output(self, name: str, what: str) -> None:
        """Refuse an output name that would otherwise be ignored."""
        if name not in self.outputs:
            known = ", ".join(map(repr, self.outputs)) or "none"
            raise InvalidArgumentError(f"{what} names {name!r}, but the outputs are {known}")


# A `Model` is often made for a single request.
_recent: weakref.WeakKeyDictionary[Server, tuple[int, dict[tuple[str, int, bool], Signature]]]
_recent = weakref.WeakKeyDictionary()


def signature_of(server: Server, name: str, version: int, lends_inputs: bool = False) -> Signature:
    """That of the model as it is loaded now."""
    generation = server._generation
    known_at, known = _recent.get(server, (None, {}))
    if known_at != generation:
        known = {}
        _recent[server] = generation, known
    if (key := (name, version, lends_inputs)) not in known:
        known[key] = _read(server, *key, generation)
    return known[key]


def _read(
    server: Server, name: str, version: int, lends_inputs: bool, generation: int
) -> Signature:
    try:
        config: FullModelConfig = json.loads(
            server.model_config(name, version, 1).serialize_to_json()
        )
    except TritonError:
        # A server that stops would only say that it does not know the model. This call says why.
        server.model_is_ready(name, version)
        raise
    is_batched = config["max_batch_size"] > 0
    levels = int(config.get("dynamic_batching", {}).get("priority_levels", 0))
    is_cached = config.get("response_cache", {}).get("enable", False)
    steps = steps_of(config)
    step_models = [(step, _signature_if_any(server, step)) for step in steps]
    scheduling = of_ensemble(server, config, step_models) if steps else of_model(server, config)
    merges = [config["max_batch_size"] * ("dynamic_batching" in config)]
    merges += [each.largest_merge for _, each in step_models if each]
    return Signature(
        generation,
        {
            each["name"]: (
                to_data_type(each["data_type"]),
                [-1] * (is_batched and not each["is_shape_tensor"]) + [*map(int, each["dims"])],
            )
            for each in config["input"]
        },
        {each["name"]: to_data_type(each["data_type"]) for each in config["output"]},
        is_batched,
        config.get("model_transaction_policy", {}).get("decoupled", False),
        not is_cached and not config.keys() & _SCHEDULERS,
        max(merges),
        # An ensemble hands the priority on to its steps.
        None if steps else levels,
        steps,
        is_cached,
        all(is_batched + [*map(int, each["dims"])].count(-1) <= 1 for each in config["input"]),
        scheduling,
        lends_inputs,
        _native.RequestSettings(**scheduling.guards, lends_inputs=lends_inputs),
    )


def _signature_if_any(server: Server, step: Step) -> Signature | None:
    try:
        return signature_of(server, *step.model)
    except TritonError:
        # It is being replaced, or its name is ambiguous outside the ensemble's namespace.
        return None
