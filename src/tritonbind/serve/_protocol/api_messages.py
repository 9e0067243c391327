"""The bodies of `/api`, to calls and from responses."""

from typing import Any, cast

import msgspec
import numpy

from ... import InferenceResponse
from ..._tensor.json import NeedsDigits
from ..._tensor.json_text import PIECE, may_have_dropped_a_member
from ...backend._kinds.function.interface import OUTPUT, Interface, Misfit
from . import json
from .calls import InferCall
from .errors import BAD_INPUT, TOO_LARGE, Refusal
from .http_messages import Hold

Row = tuple[InferCall, Interface]
"""A request, and how to read its response."""

_Body = dict[str, Any] | list[Any]
_decode = json.Decoder(cast(type[_Body], _Body))


def decode_body(
    name: str, text: bytes, interface: Interface, max_values: int, is_exact: bool = False
) -> Row | list[Any]:
    """A call, or the bodies of an array, which are yet to be checked."""
    # An array's bodies are checked when some have run, too late to parse it again.
    needs_digits = interface.takes_integers
    is_exact = is_exact or (needs_digits and text.startswith(b"["))
    body = _decode(text or b"{}", max_values, is_exact)
    try:
        if not is_exact and (
            (needs_digits and type(body) is list)
            or (len(text) <= PIECE and may_have_dropped_a_member(text, body))
        ):
            raise NeedsDigits
        if isinstance(body, dict):
            return _to_row(name, body, interface, is_exact)
    except NeedsDigits:
        del body
        return decode_body(name, text, interface, max_values, is_exact=True)
    if len(body) > (most := max_values // json.OBJECT_WEIGHT):
        raise Refusal(TOO_LARGE, f"the array has more than {most} bodies")
    return body


def decode_rows(name: str, bodies: list[Any], interface: Interface) -> list[Row | Exception]:
    rows: list[Row | Exception] = []
    for body in bodies:
        try:
            if not isinstance(body, dict):
                raise Refusal(BAD_INPUT, "a body must be an object")
            rows.append(_to_row(name, body, interface, is_exact=True))
        except Exception as error:
            rows.append(error)
    return rows


def _to_row(name: str, body: dict[str, Any], interface: Interface, is_exact: bool) -> Row:
    call, interface = InferCall(name, ""), interface.fitting(body)
    try:
        call.inputs, parameters = interface.to_inputs(body, is_exact)
    except Misfit as error:
        raise Refusal(BAD_INPUT, str(error)) from None
    if parameters:
        call.options["parameters"] = parameters
    return call, interface


def encode_answer(response: InferenceResponse, interface: Interface, hold: Hold = None) -> bytes:
    members = {}
    for name, tensor in response.outputs.items():
        value = interface.outputs[name].to_json(interface.row_of(name, tensor.as_numpy()))
        if type(value) is numpy.ndarray:
            value = json.encode_nested(value, hold)
        members[name] = msgspec.Raw(value) if type(value) is bytes else value
    return json.encode(members[OUTPUT] if interface.gives_record else members)
