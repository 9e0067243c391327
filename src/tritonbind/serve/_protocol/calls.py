"""What an inference request means in KServe v2, whichever way it came."""

import math
from collections.abc import Mapping, Sequence, Sized
from typing import Any, TypeAlias, TypeVar

from ... import (
    DataType,
    InferenceResponse,
    InvalidArgumentError,
    ModelBatchFlag,
    RequestFlag,
    Tensor,
    UnsupportedError,
)
from .errors import TOO_LARGE, Refusal
from .limits import MAX_NAMES, MAX_RANK

Scalar: TypeAlias = bool | int | float | str
Parameters: TypeAlias = Mapping[str, Scalar | None]
"""None is JSON's null, which leaves a parameter unset."""
_Kind = TypeVar("_Kind", bool, int, str)

NO_SHARED_MEMORY = "shared-memory regions are not supported: send the tensors in the request"
TYPE_NAMES = {each: each.name for each in DataType}

_DATA_TYPES = {name: each for each, name in TYPE_NAMES.items() if name != "INVALID"}
_WITHOUT_BUFFER = (DataType.BYTES, DataType.BF16)
_MAX_CLASSES = 1 << 16
_SEQUENCE_FLAGS = {
    "sequence_start": int(RequestFlag.SEQUENCE_START),
    "sequence_end": int(RequestFlag.SEQUENCE_END),
}
SCHEDULING = {"sequence_id", *_SEQUENCE_FLAGS, "priority", "timeout"}
_RESERVED = {*SCHEDULING, "binary_data_output"}


class InferCall:
    """An inference request as the keywords of `Model.async_infer`.

    `options` stays empty unless the request needs one, since a plain submit is the fastest.
    """

    __slots__ = ("inputs", "model_name", "model_version", "options", "trickles")

    def __init__(self, model_name: str, model_version: str, request_id: str | None = None) -> None:
        self.model_name = model_name
        self.model_version = model_version
        self.trickles = False
        self.inputs: dict[str, Tensor] = {}
        self.options: dict[str, Any] = {"request_id": request_id} if request_id else {}

    def add_input(self, name: str, datatype: str, shape: Sequence[int], data: Any) -> None:
        """Lend `data`, a buffer or a tensor. It must be as long as the type and shape say."""
        if name in self.inputs:
            raise InvalidArgumentError(f"input {name!r} is given twice")
        try:
            if len(shape) > MAX_RANK:
                raise ValueError(f"the shape has more than {MAX_RANK} dimensions")
            self.inputs[name] = Tensor(data_type_named(datatype), shape, data)
        except (InvalidArgumentError, ValueError) as error:
            raise InvalidArgumentError(f"input {name!r}: {error}") from None

    def add_output(self, name: str, parameters: Parameters) -> None:
        self.options.setdefault("requested_outputs", []).append(name)
        if parameters:
            refuse_shared_memory(parameters)
            if count := parameter(parameters, "classification", 0):
                if count > _MAX_CLASSES:
                    raise InvalidArgumentError(f"classification is more than {_MAX_CLASSES}")
                self.options.setdefault("top_k", {})[name] = count

    def set_parameters(self, parameters: Parameters) -> None:
        options = self.options
        for name, value in parameters.items():
            if value is None:
                continue
            if name not in _RESERVED:
                self.set_model_parameter(name, value)
            elif name in _SEQUENCE_FLAGS:
                if parameter(parameters, name, False):
                    options["flags"] = options.get("flags", 0) | _SEQUENCE_FLAGS[name]
            elif name == "sequence_id":
                if not isinstance(value, str) and -(2**63) <= parameter(parameters, name, 0) < 0:
                    value += 2**64  # The protocol's ids are signed, and Triton's are not.
                options["correlation_id"] = value
            elif name != "binary_data_output":
                options[name] = parameter(parameters, name, 0)

    def set_model_parameter(self, name: str, value: Scalar) -> None:
        """Set a parameter that means nothing to Triton, and goes to the model."""
        if name in _RESERVED or name.startswith("triton_"):
            raise InvalidArgumentError(f"the parameter name {name!r} is reserved for Triton")
        self.options.setdefault("parameters", {})[name] = value


def parameter(parameters: Mapping[str, object], name: str, default: _Kind) -> _Kind:
    """A parameter, which must have the type of its default."""
    if (value := parameters.get(name)) is None:
        return default
    if type(value) is not type(default):
        wanted, found = type(default).__name__, type(value).__name__
        raise InvalidArgumentError(f"the parameter {name!r} must be {wanted}, not {found}")
    return value


def refuse_shared_memory(parameters: Mapping[str, object]) -> None:
    if parameters.get("shared_memory_region") is not None:
        raise UnsupportedError(NO_SHARED_MEMORY)


def data_type_named(datatype: str) -> DataType:
    if (data_type := _DATA_TYPES.get(datatype)) is None:
        raise ValueError(f"the datatype {datatype!r} is none of {', '.join(_DATA_TYPES)}")
    return data_type


def require_few(*named: Sized | None) -> None:
    """Check a request's inputs, outputs and parameters before they are walked through."""
    for each in named:
        if each and len(each) > MAX_NAMES:
            problem = f"the request has more than {MAX_NAMES} inputs, outputs or parameters"
            raise Refusal(TOO_LARGE, problem)


def require_count(shape: Sequence[int], count: int) -> None:
    if len(shape) <= MAX_RANK and math.prod(shape) != count:
        raise ValueError(f"the shape {list(shape)} does not hold the {count} elements given")


def buffer_of(tensor: Tensor) -> Tensor:
    """The tensor as a buffer of what is sent. BYTES and BF16 export none as they are."""
    if tensor.data_type in _WITHOUT_BUFFER:
        return Tensor(DataType.UINT8, (tensor.size,), tensor)
    return tensor


def size_of(response: InferenceResponse) -> int:
    size = 0
    for tensor in response.outputs.values():
        size += tensor.size
    return size


def outputs_of(response: InferenceResponse) -> dict[str, Tensor]:
    """The outputs, with those that were ranked as `score:index:label` texts."""
    if not response.classifications:
        return response.outputs
    outputs = dict(response.outputs)
    is_batched = ModelBatchFlag.FIRST_DIM in response.model.batch_properties()
    for name, rows in response.classifications.items():
        # The scores of the ranking are floats, which would round a large integer.
        values = outputs[name].as_numpy().ravel()
        width = len(values) // (len(rows) or 1)
        texts = [
            _class_text(values.item(number * width + each.class_index), *each[::2])
            for number, row in enumerate(rows)
            for each in row
        ]
        count = len(rows[0]) if rows else 0
        shape = (len(rows), count) if is_batched else (count,)
        outputs[name] = Tensor(DataType.BYTES, shape, Tensor.from_bytes_array(texts))
    return outputs


def _class_text(score: float, index: object, label: object) -> str:
    text = f"{score:d}:{index}" if isinstance(score, int) else f"{score:f}:{index}"
    return text if label is None else f"{text}:{label}"
