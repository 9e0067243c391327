"""The bodies of `infer` and `generate`, to calls and from responses."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import msgspec

from ... import InferenceResponse, InvalidArgumentError, Tensor, to_numpy_dtype
from . import json
from .calls import (
    MAX_NAMES,
    TYPE_NAMES,
    Call,
    Scalar,
    buffer_of,
    data_type_named,
    fitted_shape,
    outputs_of,
    parameter,
    refuse_shared_memory,
    require_count,
    require_few,
)

_ALIGNMENT = 16
_NO_DATA = memoryview(b"")
_BAD_DATA = (InvalidArgumentError, ValueError, OverflowError)


class _Input(msgspec.Struct, gc=False):
    name: str
    datatype: str
    shape: tuple[Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)], ...]
    parameters: dict[str, Scalar] | None = None
    data: list[Any] | None = None


class _Output(msgspec.Struct, gc=False):
    name: str
    parameters: dict[str, Scalar] = {}


class _Request(msgspec.Struct, gc=False):
    inputs: list[_Input]
    id: str = ""
    parameters: dict[str, Scalar] | None = None
    outputs: list[_Output] | None = None


_decode_request = json.Decoder(_Request)
_decode_object = json.Decoder(dict[str, Any])

# Which outputs are sent as binary: all, none, or those that map to true.
BinaryOutputs = bool | dict[str, bool]


def split_body(chunks: list[bytes], size_header: bytes | None) -> tuple[bytes, memoryview]:
    """The JSON of a body, and the binary data after it, which begins on an aligned address."""
    if size_header is None:
        return b"".join(chunks), _NO_DATA
    if not size_header.isdigit() or len(size_header) > 20:
        raise InvalidArgumentError("the header Inference-Header-Content-Length is not a size")
    json_size = int(size_header)
    padding = -json_size % _ALIGNMENT
    body = b"".join([bytes(padding), *chunks])
    end = padding + json_size
    if end > len(body):
        raise InvalidArgumentError(
            f"Inference-Header-Content-Length is {json_size}, "
            f"but the body has {len(body) - padding} bytes"
        )
    return body[padding:end], memoryview(body)[end:]


def decode_infer(
    name: str, version: str, text: bytes, binary: memoryview
) -> tuple[Call, BinaryOutputs]:
    request = _decode_request(text)
    if len(text) > MAX_NAMES:
        require_few(request.inputs, request.outputs, request.parameters)
    call = Call(name, version, request.id)
    offset = 0
    for each in request.inputs:
        data: Any
        if each.parameters and "binary_data_size" in each.parameters:
            size = parameter(each.parameters, "binary_data_size", 0)
            if each.data is not None:
                raise InvalidArgumentError(f"input {each.name!r} has both data and binary data")
            if not 0 <= size <= len(binary) - offset:
                raise InvalidArgumentError(
                    f"input {each.name!r}: binary_data_size is {size}, "
                    f"but {len(binary) - offset} bytes are left in the body"
                )
            data = binary[offset : offset + size]
            if offset % 8:
                data = bytes(data)  # Models may count on aligned elements.
            offset += size
        else:
            data = _inline_data(each)
        call.add_input(each.name, each.datatype, each.shape, data)
    if offset != len(binary):
        raise InvalidArgumentError(f"{len(binary) - offset} bytes of the body belong to no input")

    all_binary = False
    if request.parameters:
        all_binary = parameter(request.parameters, "binary_data_output", False)
        call.set_parameters(request.parameters)
    if not request.outputs:
        return call, all_binary
    binary_outputs = {}
    for output in request.outputs:
        call.add_output(output.name, output.parameters)
        binary_outputs[output.name] = parameter(output.parameters, "binary_data", all_binary)
    return call, binary_outputs


def _inline_data(each: _Input) -> bytes | Tensor:
    refuse_shared_memory(each.parameters or {})
    try:
        if each.data is None:
            raise ValueError("it has neither data nor a binary_data_size")
        elements = json.flattened(each.data)
        require_count(each.shape, len(elements))
        return json.packed(elements, data_type_named(each.datatype))
    except _BAD_DATA as error:
        raise InvalidArgumentError(f"input {each.name!r}: {error}") from None


def decode_raw(
    name: str, version: str, body: memoryview, declared: Sequence[Mapping[str, Any]]
) -> Call:
    """A body that is nothing but the data of the model's one input."""
    if len(declared) != 1:
        raise InvalidArgumentError(f"a raw request needs a model of 1 input, not {len(declared)}")
    call, only = Call(name, version), declared[0]
    data: memoryview | Tensor
    if only["datatype"] == "BYTES":
        data, count = Tensor.from_bytes_array([bytes(body)]), 1
    else:
        data, count = body, len(body) // to_numpy_dtype(only["datatype"]).itemsize
    try:
        call.add_input(only["name"], only["datatype"], fitted_shape(only["shape"], count), data)
    except ValueError as error:
        raise InvalidArgumentError(f"input {only['name']!r}: {error}") from None
    return call


def encode_infer(response: InferenceResponse, binary: BinaryOutputs) -> tuple[bytes, list[Tensor]]:
    """The JSON of a response, and the tensors that follow it."""
    outputs, tensors = [], []
    for name, tensor in outputs_of(response).items():
        output: dict[str, object] = {
            "name": name,
            "datatype": TYPE_NAMES[tensor.data_type],
            "shape": tensor.shape,
        }
        if binary is True or (binary and binary.get(name)):
            output["parameters"] = {"binary_data_size": tensor.size}
            tensors.append(buffer_of(tensor))
        else:
            output["data"] = msgspec.Raw(json.elements_of(tensor))
        outputs.append(output)
    message = _identity(response)
    if response.parameters:
        message["parameters"] = response.parameters
    message["outputs"] = outputs
    return json.encode(message), tensors


def decode_generate(
    name: str, version: str, text: bytes, declared: Sequence[Mapping[str, Any]]
) -> Call:
    """Each member, also of `parameters`, is the input of that name or else a parameter."""
    members = _decode_object(text)
    nested = members.pop("parameters", {})
    if not isinstance(nested, dict):
        raise InvalidArgumentError("'parameters' must be an object")
    require_few(members, nested)
    call, inputs = Call(name, version), {each["name"]: each for each in declared}
    for key, value in [*members.items(), *nested.items()]:
        if key in inputs:
            datatype = inputs[key]["datatype"]
            try:
                elements = json.flattened(value if isinstance(value, list) else [value])
                shape = fitted_shape(inputs[key]["shape"], len(elements))
                data = json.packed(elements, data_type_named(datatype))
            except _BAD_DATA as error:
                raise InvalidArgumentError(f"input {key!r}: {error}") from None
            call.add_input(key, datatype, shape, data)
        elif not isinstance(value, Scalar):
            raise InvalidArgumentError(
                f"{key!r} is no input, and as a parameter it must be a string, number or boolean"
            )
        elif key == "id" and isinstance(value, str):
            call.options["request_id"] = value
        else:
            call.set_parameters({key: value})
    return call


def encode_generate(response: InferenceResponse) -> bytes:
    """One object of the parameters and outputs. An output of one element is no array."""
    members: dict[str, object] = {}
    for name, tensor in response.outputs.items():
        text = json.elements_of(tensor)
        members[name] = msgspec.Raw(text[1:-1] if set(tensor.shape) <= {1} else text)
    return json.encode(members | response.parameters | _identity(response))


def _identity(response: InferenceResponse) -> dict[str, object]:
    model = response.model
    message: dict[str, object] = {"id": response.request_id} if response.request_id else {}
    message["model_name"] = model.name
    message["model_version"] = str(model.version)
    return message
