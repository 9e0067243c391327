"""The bodies of `infer` and `generate`, to calls and from responses."""

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Annotated, Any, NamedTuple, TypeAlias

import msgspec

from ... import InferenceResponse, InvalidArgumentError, Tensor, to_numpy_dtype
from ..._tensor.json import NeedsDigits, to_data
from ..._tensor.json_text import PIECE, may_have_dropped_a_member
from ..._tensor.shapes import fit_shape
from . import json
from .calls import (
    SCHEDULING,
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
from .limits import MAX_NAMES, MAX_RANK, MIN_VALUES

Hold: TypeAlias = Callable[[int], None] | None

_ALIGNMENT = 16
_NO_DATA = memoryview(b"")
_BAD_DATA = (InvalidArgumentError, ValueError, OverflowError)


class _Input(msgspec.Struct, gc=False):
    name: str
    datatype: str
    shape: tuple[Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)], ...]
    parameters: dict[str, Scalar | None] | None = None
    data: list[Any] | None = None


class _Output(msgspec.Struct, gc=False):
    name: str
    parameters: dict[str, Scalar | None] | None = None


class _Request(msgspec.Struct, gc=False):
    inputs: list[_Input]
    id: str | None = None
    parameters: dict[str, Scalar | None] | None = None
    outputs: list[_Output] | None = None


_decode_request = json.Decoder(_Request)
_decode_object = json.Decoder(dict[str, Any])

# Which outputs are sent as binary: all, none, or those that map to true.
BinaryOutputs = bool | dict[str, bool]


class Declared(NamedTuple):
    """What a request that gives no types and shapes needs to know of its model."""

    inputs: Mapping[str, Mapping[str, Any]]
    is_batched: bool
    reads_parameters: bool
    is_decoupled: bool = False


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
    name: str,
    version: str,
    text: bytes,
    binary: memoryview,
    max_values: int = MIN_VALUES,
    is_exact: bool = False,
) -> tuple[InferCall, BinaryOutputs]:
    request = _decode_request(text, max_values, is_exact)
    if len(text) > MAX_NAMES:
        require_few(request.inputs, request.outputs, request.parameters)
    if not is_exact and len(text) <= PIECE and text.count(b":") > _member_count(request):
        # The quick parser may have dropped a member that came twice.
        return decode_infer(name, version, text, binary, max_values, is_exact=True)
    call = InferCall(name, version, request.id)
    offset = 0
    for each in request.inputs:
        data: Any
        if each.parameters and each.parameters.get("binary_data_size") is not None:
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
            try:
                data = _inline_data(each, is_exact)
            except NeedsDigits:
                del request, each
                return decode_infer(name, version, text, binary, max_values, is_exact=True)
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
        call.add_output(output.name, parameters := output.parameters or {})
        binary_outputs[output.name] = parameter(parameters, "binary_data", all_binary)
    return call, binary_outputs


def _member_count(request: _Request) -> int:
    count = 1 + (request.id is not None) + (request.outputs is not None)
    if request.parameters is not None:
        count += 1 + len(request.parameters)
    for each in request.inputs:
        count += 3 if each.data is None else 4
        if each.parameters is not None:
            count += 1 + len(each.parameters)
    for output in request.outputs or ():
        count += 1 if output.parameters is None else 2 + len(output.parameters)
    return count


def _inline_data(each: _Input, is_exact: bool) -> bytes | Tensor:
    if each.parameters:
        refuse_shared_memory(each.parameters)
    try:
        if each.data is None:
            raise ValueError("it has neither data nor a binary_data_size")
        data, nesting = to_data(each.data, data_type_named(each.datatype), is_exact)
        if nesting != each.shape and len(each.shape) <= MAX_RANK:
            _require_same_rows(each.shape, nesting)
        return data
    except _BAD_DATA as error:
        raise InvalidArgumentError(f"input {each.name!r}: {error}") from None


def _require_same_rows(shape: Sequence[int], nesting: Sequence[int]) -> None:
    """Either may join dimensions of the other, as flat data does, but must not regroup them."""
    ours, theirs = ({1, *itertools.accumulate(each, operator.mul)} for each in (shape, nesting))
    require_count(shape, 0 if 0 in theirs else max(theirs))
    if not (ours <= theirs or theirs <= ours):
        raise ValueError(f"the data is nested as {list(nesting)}, but the shape is {list(shape)}")


def decode_raw(name: str, version: str, body: memoryview, declared: Declared) -> InferCall:
    """A body that is nothing but the data of the model's one input."""
    if (count := len(declared.inputs)) != 1:
        raise InvalidArgumentError(f"a raw request needs a model of 1 input, not {count}")
    call, [only] = InferCall(name, version), declared.inputs.values()
    data: memoryview | Tensor
    if only["datatype"] == "BYTES":
        data, count = Tensor.from_bytes_array([bytes(body)]), 1
    else:
        data, count = body, len(body) // to_numpy_dtype(only["datatype"]).itemsize
    try:
        shape = fit_shape([count], only["shape"], declared.is_batched)
    except ValueError as error:
        raise InvalidArgumentError(f"input {only['name']!r}: {error}") from None
    call.add_input(only["name"], only["datatype"], shape, data)
    return call


def needs_converting(response: InferenceResponse, binary: BinaryOutputs) -> bool:
    """Whether any output is written value by value."""
    is_binary = all(binary.values()) if isinstance(binary, dict) else binary
    return not is_binary or bool(response.classifications)


def encode_infer(
    response: InferenceResponse, binary: BinaryOutputs, hold: Hold = None
) -> tuple[bytes, list[Tensor]]:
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
            output["data"] = tensor
        outputs.append(output)
    message = _identity(response)
    if response.parameters:
        message["parameters"] = response.parameters
    message["outputs"] = outputs
    return json.encode_with_tensors(message, hold), tensors


def decode_generate(
    name: str,
    version: str,
    text: bytes,
    declared: Declared,
    max_values: int = MIN_VALUES,
    is_exact: bool = False,
) -> InferCall:
    """Each member, also of `parameters`, is the input of that name or else a parameter."""
    call, inputs = InferCall(name, version), declared.inputs
    members = _decode_object(text or b"{}", max_values, is_exact)
    if not is_exact and len(text) <= PIECE and may_have_dropped_a_member(text, members):
        return decode_generate(name, version, text, declared, max_values, is_exact=True)
    nested = None if "parameters" in inputs else members.pop("parameters", None)
    if nested is not None and not isinstance(nested, dict):
        raise InvalidArgumentError("'parameters' must be an object")
    if len(text) > MAX_NAMES:
        require_few(members, nested)
    if "id" in members and "id" not in inputs and isinstance(members["id"], str):
        call.options["request_id"] = members.pop("id")
    if nested:
        if twice := members.keys() & nested.keys():
            raise InvalidArgumentError(f"{min(twice)!r} is given twice")
        members |= nested
    parameters = {}
    try:
        for key, value in members.items():
            if value is None:
                continue
            if key in inputs:
                _add_member(call, inputs[key], value, declared.is_batched, is_exact)
            else:
                parameters[key] = float(value) if isinstance(value, Decimal) else value
    except NeedsDigits:
        members = nested = value = None  # type: ignore[assignment]
        return decode_generate(name, version, text, declared, max_values, is_exact=True)
    if parameters:
        _require_effect(parameters, declared)
        call.set_parameters(parameters)
    return call


def _add_member(
    call: InferCall, wanted: Mapping[str, Any], value: Any, is_batched: bool, is_exact: bool
) -> None:
    try:
        data, nesting = to_data(value, data_type_named(wanted["datatype"]), is_exact)
        shape = fit_shape(nesting, wanted["shape"], is_batched)
    except _BAD_DATA as error:
        raise InvalidArgumentError(f"input {wanted['name']!r}: {error}") from None
    call.add_input(wanted["name"], wanted["datatype"], shape, data)


def _require_effect(parameters: Mapping[str, object], declared: Declared) -> None:
    # NVIDIA's examples send `stream` to any model, though the path already says it.
    unknown = [key for key in parameters if key not in SCHEDULING and key != "stream"]
    if "binary_data_output" in unknown:
        raise InvalidArgumentError("generate answers in JSON: for binary_data_output, use infer")
    if unknown and not declared.reads_parameters:
        known = ", ".join(map(repr, declared.inputs))
        raise InvalidArgumentError(
            f"the model has no input {unknown[0]!r}, and reads no parameters; it has {known}"
        )
    for key, value in parameters.items():
        if not isinstance(value, Scalar):
            raise InvalidArgumentError(
                f"{key!r} is no input, and as a parameter it must be a string, number or boolean"
            )


def encode_generate(response: InferenceResponse, hold: Hold = None) -> bytes:
    """One object of the outputs and parameters. An output of one element is no array."""
    members: dict[str, object] = {}
    for name, tensor in response.outputs.items():
        is_single = set(tensor.shape) <= {1}
        members[name] = msgspec.Raw(json.elements_of(tensor)[1:-1]) if is_single else tensor
    # An output that is named like one of the others takes its place.
    return json.encode_with_tensors(
        members | response.parameters | _identity(response) | members, hold
    )


def _identity(response: InferenceResponse) -> dict[str, object]:
    model = response.model
    message: dict[str, object] = {"id": response.request_id} if response.request_id else {}
    message["model_name"] = model.name
    message["model_version"] = str(model.version)
    return message
