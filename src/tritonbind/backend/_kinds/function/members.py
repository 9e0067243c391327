"""One parameter or result of a model, in its three forms: a value, JSON and a tensor."""

from __future__ import annotations

import abc
import dataclasses
import functools
import json
import math
from collections.abc import Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args, get_origin

import numpy
import pydantic
import pydantic_core

from .... import _native
from ...._tensor.json import to_data, to_element
from ...._tensor.shapes import fit_shape
from ...._tensor.tensor import Tensor
from ....capi import DataType
from . import hints

if TYPE_CHECKING:
    from numpy.typing import NDArray

MAX_EXAMINED = 1000
_DATA_TYPES = {
    bool: DataType.BOOL,
    int: DataType.INT64,
    float: DataType.FP64,
    str: DataType.BYTES,
    bytes: DataType.BYTES,
}


class Member(abc.ABC):
    """A tensor has one row of a batch, if the model has batches. A `row` is without that axis."""

    has_any_rank = False

    def __init__(self, hint: Any, data_type: DataType, dims: list[int], is_batched: bool) -> None:
        self.hint = hint
        self.data_type = data_type
        self.dims = dims
        self._batch = (1,) * is_batched

    @functools.cached_property
    def reader(self) -> pydantic.TypeAdapter[Any]:
        return pydantic.TypeAdapter(hints.Rebuilder(is_written=False)(self.hint))

    @functools.cached_property
    def writer(self) -> pydantic.TypeAdapter[Any]:
        return pydantic.TypeAdapter(hints.Rebuilder(is_written=True)(self.hint))

    @abc.abstractmethod
    def from_json(self, value: Any, is_exact: bool) -> Tensor:
        """Check parsed JSON. The tensor has it unchanged, so that no validator counts twice."""

    def from_argument(self, value: object) -> Tensor:
        return self.from_json(as_json(value), True)

    @abc.abstractmethod
    def from_result(self, value: Any) -> Tensor: ...

    @abc.abstractmethod
    def to_argument(self, row: NDArray[Any]) -> object: ...

    def to_result(self, row: NDArray[Any]) -> object:
        return row

    def to_json(self, row: NDArray[Any]) -> object:
        """An array, `bytes` that are JSON already, or one value."""
        return row


class Plain(Member):
    """A number, a text or bytes, or a flat list of them."""

    def __init__(self, hint: Any, element: type, is_list: bool, is_batched: bool) -> None:
        super().__init__(hint, _DATA_TYPES[element], [-1 if is_list else 1], is_batched)
        self._element = element
        self._is_list = is_list
        self._has_rules = hint not in (element, list[element])  # type: ignore[valid-type]

    def from_json(self, value: Any, is_exact: bool) -> Tensor:
        try:
            self.reader.validator.validate_python(value, strict=True)
        except pydantic.ValidationError as error:
            if self._element not in (int, float) or isinstance(value, list) != self._is_list:
                raise
            try:  # JSON has further ways to write a number, such as 1e3 and "NaN".
                tensor = self._tensor(value, is_exact)
            except ValueError:
                raise error from None
            self.to_argument(tensor.as_numpy().ravel())
            return tensor
        return self._tensor(value, is_exact)

    def from_result(self, value: Any) -> Tensor:
        value = value.tolist() if hasattr(value, "tolist") else value
        return self._tensor(self.writer.validator.validate_python(value), True)

    def to_argument(self, row: NDArray[Any]) -> object:
        value = self.to_result(row)
        return self.reader.validator.validate_python(value) if self._has_rules else value

    def to_result(self, row: NDArray[Any]) -> object:
        values = row.tolist()
        if self._element is str:
            values = [*map(bytes.decode, values)]
        return values if self._is_list else values[0]

    def to_json(self, row: NDArray[Any]) -> object:
        return row if self._is_list else to_element(row.item())

    def _tensor(self, value: Any, is_exact: bool) -> Tensor:
        elements = value if self._is_list else [value]
        shape = (*self._batch, len(elements))
        if self._element is str:
            return _native.encode_bytes(Tensor, elements, shape)
        data, nesting = to_data(elements, self.data_type, is_exact)
        if len(nesting) > 1:
            raise ValueError("the list must be flat")
        return Tensor(self.data_type, shape, data)


class Array(Member):
    """An array. With no `dims`, it may have any rank, and is declared as a vector."""

    def __init__(
        self,
        hint: Any,
        data_type: DataType,
        dims: list[int] | None,
        is_batched: bool,
        has_rules: bool = False,
    ) -> None:
        super().__init__(hint, data_type, [-1] if dims is None else dims, is_batched)
        self.has_any_rank = dims is None
        self._has_rules = has_rules

    def from_json(self, value: Any, is_exact: bool) -> Tensor:
        tensor = self._shaped(*to_data(value, self.data_type, is_exact))
        if self._has_rules:
            self.to_argument(tensor.as_numpy()[0] if self._batch else tensor.as_numpy())
        return tensor

    def from_argument(self, value: Any) -> Tensor:
        tensor = _native.lend_array(Tensor, value) if type(value) is numpy.ndarray else None
        if tensor is None or tensor.data_type is not self.data_type:
            tensor = Tensor.from_object(value, self.data_type)
        return self._shaped(tensor, tensor.shape)

    def from_result(self, value: Any) -> Tensor:
        if self._has_rules:
            value = self.writer.validator.validate_python(value)
        return self.from_argument(value)

    def to_argument(self, row: NDArray[Any]) -> object:
        if self._has_rules:
            return self.reader.validator.validate_python(row)
        return row if row.flags.writeable else row.copy()

    def _shaped(self, data: bytes | Tensor, shape: Sequence[int]) -> Tensor:
        shape = shape if self.has_any_rank else fit_shape(shape, self.dims, False)
        return Tensor(self.data_type, (*self._batch, *shape), data)


class JsonText(Member):
    """A record, or any other value that no tensor could hold."""

    def __init__(self, hint: Any, is_batched: bool) -> None:
        super().__init__(hint, DataType.BYTES, [1], is_batched)

    @functools.cached_property
    def _extra(self) -> Literal["forbid"] | None:
        """pydantic would drop an unknown member unasked. Only a record that wants them gets any."""
        schema = self.reader.json_schema()
        records = (each for each in (schema, *schema.get("$defs", {}).values()))
        wants = any("properties" in each and each.get("additionalProperties") for each in records)
        return None if wants else "forbid"

    def from_json(self, value: Any, is_exact: bool) -> Tensor:
        self._read(text := _dumps(value))
        return self._tensor(text)

    def from_result(self, value: Any) -> Tensor:
        writer = self.writer
        value = writer.serializer.to_python(
            writer.validator.validate_python(value), mode="json", by_alias=True, fallback=_to_list
        )
        return self._tensor(pydantic_core.to_json(value))

    def to_argument(self, row: NDArray[Any]) -> object:
        return self._read(row.item())

    def to_result(self, row: NDArray[Any]) -> object:
        return self.reader.validate_json(row.item())

    def to_json(self, row: NDArray[Any]) -> object:
        text: bytes = row.item()
        if b"NaN" in text or b"Infinity" in text:  # A browser reads them only in quotes.
            return pydantic_core.to_json(pydantic_core.from_json(text), inf_nan_mode="strings")
        return text

    def _read(self, text: str | bytes) -> object:
        validate = self.reader.validator.validate_json
        try:
            return validate(text, strict=True, extra=self._extra)
        except pydantic.ValidationError as error:
            if error.error_count() > MAX_EXAMINED or not all(map(_may_be_json, error.errors())):
                raise
        return validate(text, extra=self._extra)

    def _tensor(self, text: str | bytes) -> Tensor:
        return _native.encode_bytes(Tensor, [text], (*self._batch, 1))


def member_for(hint: Any, is_batched: bool, may_be_absent: bool) -> Member:
    """With `may_be_absent`, None needs no tensor."""
    kinds = hints.alternatives(hints.bare(hint))
    if may_be_absent:
        kinds = tuple(each for each in kinds if each is not type(None))
    if len(kinds) == 1:
        kind = hints.bare(kinds[0])
        if array := hints.array_type(kind):
            origins = [get_origin(hints.unaliased(each)) for each in (hint, kinds[0])]
            return Array(hint, *array, is_batched, has_rules=Annotated in origins)
        is_list = get_origin(kind) is list and bool(get_args(kind))
        if element := _element(hints.bare(get_args(kind)[0]) if is_list else kind):
            return Plain(hint, element, is_list, is_batched)
    return JsonText(hint, is_batched)


def _may_be_json(error: pydantic_core.ErrorDetails) -> bool:
    """After a validator of mode "before", strict pydantic wants a date, and not its JSON."""
    kind = error["type"]
    is_of_type = kind.endswith("_type") or kind == "is_instance_of"
    is_number = kind in ("bool_type", "int_type", "float_type")
    return is_of_type and not is_number and isinstance(error["input"], str | list | dict)


def _element(hint: Any) -> type | None:
    kinds = [*map(type, get_args(hint))] if get_origin(hint) is Literal else [hint]
    return next((each for each in _DATA_TYPES if kinds.count(each) == len(kinds)), None)


def as_json(value: object) -> Any:
    """A value as if it had been parsed from JSON."""
    return json.loads(_dumps(value))


def _plain(value: Any) -> object:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, bytes):
        return to_element(value)
    if isinstance(value, Decimal):  # The exact parser's form of a number that a float rounds.
        if math.isinf(value):
            raise ValueError(f"{value} is too large for a float")
        return float(value)
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    return pydantic_core.to_jsonable_python(value, round_trip=True, fallback=_to_list)


def _to_list(value: Any) -> object:
    if not hasattr(value, "tolist"):
        raise TypeError(f"JSON has no form for a {type(value).__name__}")
    return value.tolist()


_dumps = json.JSONEncoder(default=_plain, check_circular=False, separators=(",", ":")).encode
