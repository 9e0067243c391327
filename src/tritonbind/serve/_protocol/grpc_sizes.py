"""Weighs a serialised message before protobuf parses it, which can take 50 times its size."""

from collections.abc import Iterator
from typing import Any

import numpy

from ... import InvalidArgumentError
from ...config._wire import fields
from .errors import TOO_LARGE, Refusal
from .limits import MAX_INLINE, MAX_NAMES

_MAX_FIELDS = 8 * MAX_NAMES
_CONTENTS = "InferTensorContents"
_FLOAT_SIZES = {"fp32_contents": 4, "fp64_contents": 8}


class Survey:
    """Refuses a message of too many fields, and finds its typed contents."""

    def __init__(self, kind: Any, data: bytes) -> None:
        self._contents: list[tuple[Any, memoryview]] = []
        self._fields = 0
        self.typed_size = 0
        if len(data) > MAX_INLINE:
            self._walk(kind.DESCRIPTOR, memoryview(data))

    def _walk(self, descriptor: Any, data: memoryview) -> None:
        for field, payload in _fields(descriptor, data):
            is_shape = payload is not None and field.name == "shape"
            self._fields += len(payload or b"") if is_shape else 1
            if self._fields > _MAX_FIELDS:
                raise Refusal(TOO_LARGE, f"the message has more than {_MAX_FIELDS} fields")
            if payload is None or field.message_type is None:
                continue
            if field.message_type.name == _CONTENTS:
                self._contents.append((field.message_type, payload))
                self.typed_size += len(payload)
            else:
                self._walk(field.message_type, payload)

    def require_few_values(self, limit: int) -> None:
        if self.typed_size <= limit:
            return
        count = 0
        for descriptor, contents in self._contents:
            for field, payload in _fields(descriptor, contents):
                if payload is None or field.name == "bytes_contents":
                    count += 1
                elif field.name in _FLOAT_SIZES:
                    count += len(payload) // _FLOAT_SIZES[field.name]
                else:
                    count += int(numpy.count_nonzero(numpy.frombuffer(payload, numpy.int8) >= 0))
                if count > limit:
                    raise Refusal(
                        TOO_LARGE,
                        f"the typed contents have more than {limit} values: "
                        "use raw_input_contents, or raise --http-max-input-size",
                    )


def _fields(descriptor: Any, data: memoryview) -> Iterator[tuple[Any, memoryview | None]]:
    """Each field's descriptor, and its bytes if it is a known field that has a length."""
    try:
        for number, span in fields(data, range(len(data))):
            field = descriptor.fields_by_number.get(number)
            yield field, None if field is None or span is None else data[span.start : span.stop]
    except LookupError:
        raise InvalidArgumentError(f"the request is no {descriptor.name}") from None
