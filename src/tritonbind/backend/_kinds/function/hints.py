"""Type hints, in the form in which pydantic can check and describe them.

pydantic knows neither arrays nor our JSON for bytes, and before CPython 3.12 it refuses a
`typing.TypedDict`. So a hint is rebuilt, down through its containers and records.
"""

import dataclasses
import types
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import numpy
import pydantic
import typing_extensions
from numpy.typing import NDArray
from typing_extensions import NotRequired, ReadOnly, Required, get_type_hints, is_typeddict

from ...._tensor.dtypes import to_data_type, to_numpy_dtype
from ...._tensor.json import to_data, to_element, to_lists
from ...._tensor.shapes import fit_shape
from ...._tensor.tensor import Tensor
from ....capi import DataType, InvalidArgumentError

_BASE64 = {"type": "string", "contentEncoding": "base64"}
_BYTES_SCHEMA = {
    "anyOf": [
        {"type": "string"},
        {"type": "object", "properties": {"base64": _BASE64}, "required": ["base64"]},
    ]
}
_JSON_TYPES = {"b": "boolean", "i": "integer", "u": "integer"}


def unaliased(hint: Any) -> Any:
    """What a `type` statement or a `NewType` stands for."""
    if hasattr(origin := get_origin(hint), "__value__"):
        return unaliased(origin.__value__[get_args(hint)])
    meant = getattr(hint, "__value__", getattr(hint, "__supertype__", hint))
    return hint if meant is hint else unaliased(meant)


def bare(hint: Any) -> Any:
    """Without aliases and bounds."""
    hint = unaliased(hint)
    return bare(get_args(hint)[0]) if get_origin(hint) is Annotated else hint


def alternatives(hint: Any) -> tuple[Any, ...]:
    """The members of a union, or else the hint alone."""
    return get_args(hint) if get_origin(hint) in (Union, types.UnionType) else (hint,)


def union(hints: Sequence[Any]) -> Any:
    return Union[tuple(hints)]  # noqa: UP007


def annotated(hint: Any, *metadata: object) -> Any:
    return Annotated[(hint, *metadata)] if metadata else hint


def is_record(hint: Any) -> bool:
    """Whether its JSON is an object with known members."""
    hint = get_origin(hint) or hint
    return is_typeddict(hint) or dataclasses.is_dataclass(hint) or _is_pydantic_model(hint)


def _is_pydantic_model(hint: Any) -> bool:
    bases = getattr(hint, "__mro__", ())
    return pydantic.BaseModel in bases and pydantic.RootModel not in bases


def array_type(hint: Any) -> tuple[DataType, list[int] | None] | None:
    """The data type of an array's hint, and its dimensions if it tells them."""
    if (get_origin(hint) or hint) is not numpy.ndarray:
        return None
    shape, dtype = get_args(hint) or (Any, Any)
    element: Any = next(iter(get_args(dtype)), None)
    if element not in numpy.sctypeDict.values() or numpy.dtype(element).kind not in "biuf":
        raise TypeError("an array needs a type of numbers, as in NDArray[numpy.float32]")
    extents = get_args(unaliased(shape))
    dims = [get_args(each)[0] if get_origin(each) is Literal else -1 for each in extents]
    return to_data_type(element), dims if dims and ... not in extents else None


def array_hint(data_type: DataType, dims: Sequence[int] | None) -> Any:
    """For an array in JSON, which is nested lists."""

    def to_array(value: Any) -> NDArray[Any]:
        try:
            if hasattr(value, "shape"):
                tensor = Tensor.from_object(value, data_type)
            else:
                data, nesting = to_data(value, data_type)
                tensor = Tensor(data_type, nesting, data)
        except InvalidArgumentError as error:
            raise ValueError(str(error)) from None
        shape = tensor.shape if dims is None else fit_shape(tensor.shape, dims, False)
        return numpy.require(tensor.as_numpy().reshape(shape), requirements="W")

    schema: dict[str, Any] = _BYTES_SCHEMA
    if data_type is not DataType.BYTES:
        schema = {"type": _JSON_TYPES.get(to_numpy_dtype(data_type).kind, "number")}
    if dims is None:
        schema = {"type": "array", "items": {"anyOf": [schema, {"type": "array"}]}}
    for extent in reversed(dims or ()):
        bounds = {"minItems": extent, "maxItems": extent} if extent >= 0 else {}
        schema = {"type": "array", "items": schema, **bounds}
    return Annotated[
        Any,
        pydantic.PlainValidator(to_array),
        pydantic.PlainSerializer(to_lists),
        pydantic.WithJsonSchema(schema),
    ]


def _to_bytes(value: object) -> object:
    if not isinstance(value, str | dict):
        return value
    return Tensor(DataType.BYTES, [1], to_data([value], DataType.BYTES)[0]).as_numpy()[0]


_BYTES = Annotated[
    bytes,
    pydantic.BeforeValidator(_to_bytes),
    pydantic.PlainSerializer(to_element),
    pydantic.WithJsonSchema(_BYTES_SCHEMA),
]


class Rebuilder:
    """Rebuilds hints for values that are read from JSON or, with `is_written`, written to it."""

    def __init__(self, *, is_written: bool) -> None:
        self._is_written = is_written
        self._begun: dict[int, Any] = {}

    def __call__(self, hint: Any) -> Any:
        if id(hint) in self._begun:  # It refers to itself.
            return self._begun[id(hint)]
        self._begun[id(hint)] = hint
        try:
            return self._rebuilt(unaliased(hint))
        finally:
            del self._begun[id(hint)]

    def _rebuilt(self, hint: Any) -> Any:
        origin, arguments = get_origin(hint), get_args(hint)
        if hint is bytes:
            return _BYTES
        if array := array_type(hint):
            return array_hint(*array)
        if origin is Annotated:
            return annotated(self(arguments[0]), *arguments[1:])
        if len(alternatives(hint)) > 1:
            return union([*map(self, arguments)])
        if origin is not None and origin is not Literal and arguments:
            inner = tuple(map(self, arguments))
            rebuilt = origin[inner if len(inner) > 1 else inner[0]]
            # An error for each item of a long list would take far more memory than its text.
            return annotated(rebuilt, pydantic.FailFast()) if origin is list else rebuilt
        return self._record(hint) if is_record(hint) and not _describes_itself(hint) else hint

    def _record(self, record: Any) -> Any:
        """A TypedDict of the same members, which becomes the record or is made from it."""
        members = _members(record, self._is_written)
        optional = getattr(record, "__optional_keys__", ())
        marks: dict[str, Any] = {k: NotRequired if k in optional else Required for k in members}
        for name in members:
            while (qualifier := get_origin(members[name])) in (Required, NotRequired, ReadOnly):
                [members[name]] = get_args(members[name])
                marks[name] = marks[name] if qualifier is ReadOnly else qualifier
        new_typed_dict: Any = typing_extensions.TypedDict
        stand_in = new_typed_dict(record.__name__, {k: mark[Any] for k, mark in marks.items()})
        stand_in.__module__ = record.__module__
        # A dataclass without a docstring has its signature for one.
        if not (record.__doc__ or "").startswith(f"{record.__name__}("):
            stand_in.__doc__ = record.__doc__
        config = {"extra": "ignore" if self._is_written else "forbid"}
        stand_in.__pydantic_config__ = config | getattr(record, "__pydantic_config__", {})

        def to_dict(value: object) -> object:
            return {k: getattr(value, k) for k in members} if isinstance(value, record) else value

        if is_typeddict(record):
            hint = stand_in
        elif self._is_written:
            hint = annotated(stand_in, pydantic.BeforeValidator(to_dict))
        else:
            hint = annotated(stand_in, pydantic.AfterValidator(lambda given: record(**given)))
        self._begun[id(record)] = hint
        stand_in.__annotations__.update({k: marks[k][self(each)] for k, each in members.items()})
        return hint


def _describes_itself(record: Any) -> bool:
    """Whether it is one of pydantic's own, with no member that pydantic cannot describe."""
    if not (_is_pydantic_model(record) or pydantic.dataclasses.is_pydantic_dataclass(record)):
        return False
    try:
        pydantic.TypeAdapter(record).json_schema()
    except pydantic.PydanticInvalidForJsonSchema:
        return False
    return True


def _members(record: Any, is_written: bool) -> dict[str, Any]:
    if _is_pydantic_model(record):
        return {k: annotated(each.annotation, each) for k, each in record.model_fields.items()}
    hints = get_type_hints(record, include_extras=True, localns={record.__name__: record})
    if is_typeddict(record):
        return hints
    fields = (each for each in dataclasses.fields(record) if each.init or is_written)
    return {each.name: annotated(hints[each.name], *_default(each)) for each in fields}


def _default(field: dataclasses.Field[Any]) -> list[object]:
    if field.default_factory is not dataclasses.MISSING:
        return [pydantic.Field(default_factory=field.default_factory)]
    if isinstance(field.default, pydantic.fields.FieldInfo):
        return [field.default]
    return [] if field.default is dataclasses.MISSING else [pydantic.Field(field.default)]
