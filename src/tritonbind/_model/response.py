"""What a model answers."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from .._tensor.tensor import Tensor
from ..capi import TritonError

if TYPE_CHECKING:
    from .model import Model


class Classification(NamedTuple):
    """One of an output's best classes. `label` is None if the model has none for it."""

    class_index: int
    score: float
    label: str | None


# The extension fills these fields without calling __init__: see stream/responses.cpp.
@dataclass
class InferenceResponse:
    """One response. It holds nothing of the server, so it stays valid after a stop.

    A decoupled model may end its stream with a response that has `final` set and no outputs.
    """

    model: Model
    """The model, at the version that answered."""
    request_id: str | None = None
    parameters: dict[str, str | int | float | bool] = field(default_factory=dict)
    outputs: dict[str, Tensor] = field(default_factory=dict)
    error: TritonError | None = None
    """The failure, when the request was made with `raise_on_error=False`."""
    classification_label: str | None = None
    """The best label, when `top_k` ranked exactly one row of one output."""
    final: bool = False
    classifications: dict[str, list[list[Classification]]] = field(default_factory=dict)
    """For each output named in `top_k`: for each element of the batch, the best classes first."""
    row: int | None = field(default=None, init=False, repr=False, compare=False)
    """Which of the rows given to `Model.map` this answers, counted from 0."""
    flags_only: bool = field(default=False, init=False, repr=False, compare=False)
    """Whether the model sent no response here, and only ended its stream."""


def renewed(error: TritonError) -> TritonError:
    """A copy to raise, so that its traceback and the response form no cycle."""
    fresh = type(error)(*error.args)
    # A model in this process has left its own exception there.
    if cause := vars(error).get("_cause"):
        cause(fresh)
    return fresh
