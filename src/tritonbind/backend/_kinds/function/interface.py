"""What a model takes and gives, for the HTTP API, for its callers and for the model itself."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pydantic

from ...._server.functions import repository
from ...._server.functions.declared import SOURCE_PARAMETER, declaration_of
from ...._tensor.dtypes import to_data_type
from ...._tensor.tensor import Tensor
from ....capi import DataType, InvalidArgumentError, UnsupportedError
from .hints import array_hint
from .members import MAX_EXAMINED, Array, Member

if TYPE_CHECKING:
    from numpy.typing import NDArray

OUTPUT = "output"
# Triton fixes the rank of an input. So one of any rank goes flat, with its shape in a parameter.
_SHAPE = "{}.shape"
_MAX_TOLD = 5
_NO_INTEGERS = DataType.FP16, DataType.BF16, DataType.FP32, DataType.FP64, DataType.BYTES
UNFIT = ValueError, OverflowError, RecursionError, InvalidArgumentError


class Misfit(ValueError):
    """A value is not as its type says. The message begins with its path."""

    @classmethod
    def of(cls, name: str, error: Exception) -> Misfit:
        if not isinstance(error, pydantic.ValidationError):
            return cls(f"{name}: {error}")
        if error.error_count() > MAX_EXAMINED:
            return cls(f"{name}: {error.error_count()} values are wrong")
        errors = error.errors(include_input=False)[:_MAX_TOLD]
        told = (".".join(map(str, (name, *each["loc"]))) + f": {each['msg']}" for each in errors)
        return cls("; ".join(told))


@dataclasses.dataclass
class Interface:
    inputs: dict[str, Member]
    outputs: dict[str, Member]
    required: set[str]
    nullable: set[str]
    """The inputs for which None is sent as no tensor."""
    is_batched: bool
    is_streaming: bool
    is_typed: bool = False
    gives_record: bool = False
    fields: dict[str, pydantic.fields.FieldInfo] = dataclasses.field(default_factory=dict)
    """The defaults and descriptions of a function's parameters."""
    description: str = ""
    examples: Sequence[dict[str, Any]] = ()
    timeout: float | None = None
    for_batches: Interface | None = None
    """For callers that give a repository's model a whole batch."""

    def __post_init__(self) -> None:
        self.any_rank = [name for name, each in self.inputs.items() if each.has_any_rank]
        types = {each.data_type for each in self.inputs.values()}
        self.takes_integers = not types.issubset(_NO_INTEGERS)

    @classmethod
    def of_tensors(cls, config: Mapping[str, Any], with_batch_axis: bool = False) -> Interface:
        is_batched = config["max_batch_size"] > 0 and not with_batch_axis

        def member(tensor: Mapping[str, Any]) -> Member:
            dims = [-1] * with_batch_axis + [*map(int, tensor["dims"])]
            data_type = to_data_type(tensor["data_type"])
            return Array(array_hint(data_type, dims), data_type, dims, is_batched)

        optional = {each["name"] for each in config["input"] if each["optional"]}
        return cls(
            {each["name"]: member(each) for each in config["input"]},
            {each["name"]: member(each) for each in config["output"]},
            required={each["name"] for each in config["input"]} - optional,
            nullable=optional,
            is_batched=is_batched,
            is_streaming=config.get("model_transaction_policy", {}).get("decoupled", False),
            for_batches=cls.of_tensors(config, True) if is_batched else None,
        )

    def fitting(self, arguments: Mapping[str, object]) -> Interface:
        """This one, unless the arguments have the axis of a batch."""
        if self.for_batches is not None:
            for name, value in arguments.items():
                if name in self.inputs and _rank(value) > len(self.inputs[name].dims):
                    return self.for_batches
        return self

    def to_inputs(
        self, arguments: Mapping[str, object], is_exact: bool = True, *, is_json: bool = True
    ) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The tensors and the parameters of a request, from parsed JSON or else any values."""
        tensors, parameters = {}, {}
        for name, value in arguments.items():
            if (member := self.inputs.get(name)) is None:
                known = ", ".join(self.inputs) or "nothing"
                raise Misfit(f"{name}: Unknown member, for the model takes {known}")
            if value is not None or name not in self.nullable:
                try:
                    tensors[name] = (
                        member.from_json(value, is_exact)
                        if is_json
                        else member.from_argument(value)
                    )
                except UNFIT as error:
                    raise Misfit.of(name, error) from None
        if not self.required.issubset(arguments):
            missing = sorted(self.required.difference(arguments))
            raise Misfit("; ".join(f"{name}: Field required" for name in missing))
        for name in self.any_rank:
            if name in tensors and len(shape := tensors[name].shape[self.is_batched :]) != 1:
                parameters[_SHAPE.format(name)] = json.dumps(shape)
                flat = tensors[name].as_numpy().reshape((1,) * self.is_batched + (-1,))
                tensors[name] = Tensor.from_object(flat)
        return tensors, parameters

    def to_rows(
        self, arrays: Mapping[str, NDArray[Any]], parameters: Mapping[str, Any]
    ) -> dict[str, list[object]]:
        """The checked arguments of a request: for each parameter, a value for each row."""
        columns = {}
        for name, member in self.inputs.items():
            try:
                if (array := arrays.get(name)) is None:
                    count = len(next(iter(arrays.values()))) if self.is_batched and arrays else 1
                    columns[name] = [self._default(name) for _ in range(count)]
                    continue
                rows: Any = array if self.is_batched else (array,)
                if parameters and (shape := parameters.get(_SHAPE.format(name))) is not None:
                    rows = [row.reshape(_read_shape(str(shape))) for row in rows]
                columns[name] = [*map(member.to_argument, rows)]
            except UNFIT as error:
                raise Misfit.of(name, error) from None
        return columns

    def _default(self, name: str) -> object:
        field = self.fields[name]
        return None if field.is_required() else field.get_default(call_default_factory=True)

    def row_of(self, name: str, array: NDArray[Any]) -> NDArray[Any]:
        """The part of an output that answers the one row of a request."""
        # A repository's model may leave the axis out.
        has_axis = self.is_typed or (array.ndim > len(self.outputs[name].dims) and len(array) == 1)
        return array[0, ...] if self.is_batched and has_axis else array


def interface_of(config: Mapping[str, Any]) -> Interface:
    """That of a loaded model."""
    if (source := config["parameters"].get(SOURCE_PARAMETER)) is None:
        return Interface.of_tensors(config)
    try:
        if (target := repository.function_of(config)) is None:
            module, _, name = source["string_value"].partition(":")
            found: Any = importlib.import_module(module)
            target = functools.reduce(getattr, name.split("."), found)
        interface: Interface = declaration_of(target).interface
    except (ImportError, AttributeError):
        raise UnsupportedError(
            f"a worker cannot import model {config['name']!r}: call it by its function or class"
        ) from None
    return interface


_read_shape = pydantic.TypeAdapter(list[pydantic.NonNegativeInt]).validate_json


def _rank(value: Any) -> int:
    rank = 0
    while isinstance(value, list | tuple):
        rank, value = rank + 1, value[0] if value else None
    return rank + len(getattr(value, "shape", ()))
