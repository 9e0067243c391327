"""gRPC's inference messages, to calls and from responses."""

from collections.abc import Mapping
from typing import Any

import numpy
from google.protobuf.message import DecodeError

from ... import DataType, InferenceResponse, InvalidArgumentError, Tensor
from ..._tensor.json_text import PIECE
from ...config._protos import message_class
from .calls import (
    TYPE_NAMES,
    InferCall,
    Scalar,
    buffer_of,
    data_type_named,
    outputs_of,
    parameter,
    refuse_shared_memory,
    require_count,
    require_few,
)
from .limits import MAX_RANK

InferRequest = message_class("ModelInferRequest")
InferResponse = message_class("ModelInferResponse")
StreamResponse = message_class("ModelStreamInferResponse")

_WANTS_END_MARKER = "triton_enable_empty_final_response"
_IS_FINAL = "triton_final_response"
_RAW_OUTPUT = InferResponse.DESCRIPTOR.fields_by_name["raw_output_contents"].number
_INFER_RESPONSE = StreamResponse.DESCRIPTOR.fields_by_name["infer_response"].number
_PARAMETER_FIELDS = {
    bool: "bool_param",
    int: "int64_param",
    float: "double_param",
    str: "string_param",
}
_CONTENTS_FIELDS = {
    DataType.BOOL: "bool_contents",
    DataType.UINT8: "uint_contents",
    DataType.UINT16: "uint_contents",
    DataType.UINT32: "uint_contents",
    DataType.UINT64: "uint64_contents",
    DataType.INT8: "int_contents",
    DataType.INT16: "int_contents",
    DataType.INT32: "int_contents",
    DataType.INT64: "int64_contents",
    DataType.FP32: "fp32_contents",
    DataType.FP64: "fp64_contents",
    DataType.BYTES: "bytes_contents",
}
_CONTENTS_TYPES = {
    "bool_contents": "?",
    "uint_contents": "u4",
    "uint64_contents": "u8",
    "int_contents": "i4",
    "int64_contents": "i8",
    "fp32_contents": "f4",
    "fp64_contents": "f8",
}


def parse(kind: Any, data: bytes) -> Any:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InvalidArgumentError(f"the request is no {kind.DESCRIPTOR.name}") from None


def values_of(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """A map of messages that each hold one of several types, as plain values."""
    require_few(parameters)
    values = {}
    for name in parameters:
        if (field := parameters[name].WhichOneof("parameter_choice")) is None:
            raise InvalidArgumentError(f"the parameter {name!r} has no value")
        values[name] = getattr(parameters[name], field)
    return values


def decode_infer(request: Any) -> tuple[InferCall, bool]:
    """The call, and whether a stream should pass on the empty response that ends it."""
    call = InferCall(request.model_name, request.model_version, request.id)
    inputs, outputs, raw = request.inputs, request.outputs, request.raw_input_contents
    require_few(inputs, outputs)
    if raw and len(raw) != len(inputs):
        for each in inputs:
            refuse_shared_memory(each.parameters)
        raise InvalidArgumentError(f"{len(inputs)} inputs came with {len(raw)} raw_input_contents")
    for index, each in enumerate(inputs):
        if not raw:
            data = _typed_contents(each)
        elif each.HasField("contents") and each.contents.ListFields():
            raise InvalidArgumentError(f"input {each.name!r} has both raw and typed contents")
        else:
            data = raw[index]
        call.add_input(each.name, each.datatype, each.shape[: MAX_RANK + 1], data)
    for each in outputs:
        call.add_output(each.name, values_of(each.parameters))
    if not request.parameters:
        return call, False
    parameters: dict[str, Scalar] = values_of(request.parameters)
    wants_end_marker = parameter(parameters, _WANTS_END_MARKER, False)
    parameters.pop(_WANTS_END_MARKER, None)
    call.set_parameters(parameters)
    return call, wants_end_marker


def _typed_contents(each: Any) -> Tensor:
    refuse_shared_memory(each.parameters)
    try:
        data_type = data_type_named(each.datatype)
        if (field := _CONTENTS_FIELDS.get(data_type)) is None:
            raise ValueError(f"{data_type.name} can only be sent in raw_input_contents")
        if any(given.name != field for given, _ in each.contents.ListFields()):
            raise ValueError(f"{data_type.name} must be sent in {field}")
        elements = getattr(each.contents, field)
        require_count(each.shape[: MAX_RANK + 1], len(elements))
        if len(elements) <= PIECE or data_type is DataType.BYTES:
            return Tensor.from_object(elements[:], data_type)
        # In pieces, since a list of them all would hold the GIL for long.
        array = numpy.empty(len(elements), _CONTENTS_TYPES[field])
        for start in range(0, len(elements), PIECE):
            array[start : start + PIECE] = elements[start : start + PIECE]
        return Tensor.from_object(array, data_type)
    except (InvalidArgumentError, ValueError) as error:
        raise InvalidArgumentError(f"input {each.name!r}: {error}") from None


def encode_infer(response: InferenceResponse) -> bytes:
    return b"".join(_pieces(InferResponse(), response))


def encode_streamed(response: InferenceResponse) -> bytes:
    message = InferResponse()
    message.parameters[_IS_FINAL].bool_param = response.final
    pieces = _pieces(message, response)
    size = sum(len(each) if isinstance(each, bytes) else each.size for each in pieces)
    return b"".join([_field_start(_INFER_RESPONSE, size), *pieces])


def encode_outputless(request: Any, is_final: bool, error: str = "") -> bytes:
    """A stream's message for a failure, or for the end of a decoupled model's responses."""
    message = StreamResponse(error_message=error)
    message.infer_response.id = request.id
    message.infer_response.model_name = request.model_name
    message.infer_response.model_version = request.model_version
    message.infer_response.parameters[_IS_FINAL].bool_param = is_final
    data: bytes = message.SerializeToString()
    return data


def _pieces(message: Any, response: InferenceResponse) -> list[bytes | Tensor]:
    """The serialised response. Tensors go round protobuf, which would copy each three times."""
    message.model_name = response.model.name
    message.model_version = str(response.model.version)
    if response.request_id:
        message.id = response.request_id
    for name, value in response.parameters.items():
        setattr(message.parameters[name], _PARAMETER_FIELDS[type(value)], value)
    contents: list[bytes | Tensor] = []
    for name, tensor in outputs_of(response).items():
        message.outputs.add(name=name, datatype=TYPE_NAMES[tensor.data_type], shape=tensor.shape)
        contents += _field_start(_RAW_OUTPUT, tensor.size), buffer_of(tensor)
    return [message.SerializeToString(), *contents]


def _field_start(number: int, size: int) -> bytes:
    """The tag and the length that come before `size` bytes, for a field number below 16."""
    start = [number << 3 | 2]
    while size > 0x7F:
        start.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*start, size])
