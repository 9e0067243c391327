"""`@tritonbind.model`, which reads all that a model needs from a function's types."""

from __future__ import annotations

import collections.abc
import contextlib
import dataclasses
import functools
import inspect
import math
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, TypeVar, get_args, get_origin, overload

import pydantic
from pydantic.fields import FieldInfo
from typing_extensions import get_type_hints

from _tritonbind_model.outputs import ANY_RANK_PARAMETER

from ...._arguments import to_integer
from ...._server.functions.config import merged
from ...._server.functions.declared import ATTRIBUTE, SOURCE_PARAMETER
from ...._server.functions.function import is_generator
from ....capi import InvalidArgumentError
from ....config import ModelConfig
from . import hints
from .interface import OUTPUT, Interface
from .members import Member, as_json, member_for

_Target = TypeVar("_Target", bound=Callable[..., Any])

_ROWS = list, collections.abc.Sequence
_STREAMS = (
    collections.abc.Iterable,
    collections.abc.Iterator,
    collections.abc.Generator,
    collections.abc.AsyncIterable,
    collections.abc.AsyncIterator,
    collections.abc.AsyncGenerator,
)


@overload
def model(target: _Target, /) -> _Target: ...
@overload
def model(
    *,
    name: str | None = None,
    version: int = 1,
    examples: Iterable[Mapping[str, object]] = (),
    timeout: float | None = None,
    max_batch_size: int = 0,
    max_queue_delay_microseconds: int = 0,
    instance_count: int = 1,
    python_backend: Literal["in_process", "worker"] | None = None,
    idempotent: bool = True,
    config: ModelConfig | None = None,
) -> Callable[[_Target], _Target]: ...
def model(
    target: Any = None,
    /,
    *,
    name: str | None = None,
    version: int = 1,
    examples: Iterable[Mapping[str, object]] = (),
    timeout: float | None = None,
    max_batch_size: int = 0,
    max_queue_delay_microseconds: int = 0,
    instance_count: int = 1,
    python_backend: Literal["in_process", "worker"] | None = None,
    idempotent: bool = True,
    config: ModelConfig | None = None,
) -> Any:
    """Declare a typed function, or a class with `__call__`, as a model. It stays as it was.

    `tritonbind serve app.py` or `Server.add_model` then serves it. A class is built once for each
    instance. With `max_batch_size`, each parameter and the result are lists, with a row for each
    request. Each of the `examples` has the arguments of one request, and is run before the model
    is ready. After `timeout` seconds, a request to `/api` gets 504. The other keywords are those
    of `Server.add_model`.
    """
    if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
        raise ValueError(f"timeout must be a number of seconds above 0, not {timeout!r}")
    bodies = [*map(as_json, examples)]
    if not all(isinstance(each, dict) for each in bodies):
        raise TypeError("examples must be a list of dicts, each with the arguments of one request")
    keywords = {
        "max_batch_size": to_integer(max_batch_size, "max_batch_size"),
        "max_queue_delay_microseconds": max_queue_delay_microseconds,
        "instance_count": instance_count,
        "python_backend": python_backend,
        "idempotent": idempotent,
        "config": config,
    }
    version = to_integer(version, "version", 1, 2**63 - 1)

    def declare(target: _Target) -> _Target:
        function, parameters = _signature(target)
        own_name = target.__name__ if name is None else name
        description = inspect.cleandoc(target.__doc__ or function.__doc__ or "")
        source = f"{target.__module__}:{target.__qualname__}"
        try:
            signature = _resolved(own_name, function, parameters)
            declaration = Declaration(
                own_name, version, source, description, bodies, timeout, keywords, *signature
            )
            is_streaming = declaration.interface.is_streaming
        except TypeError as error:
            raise error.with_traceback(None) from None  # Our frames would only hide the user's.
        if is_generator(function) and not is_streaming:
            raise TypeError(f"model {own_name!r} yields, so its result must be an Iterator[...]")
        setattr(target, ATTRIBUTE, declaration)
        return target

    return declare if target is None else declare(target)


@dataclasses.dataclass
class Declaration:
    name: str
    version: int
    source: str
    description: str
    examples: list[dict[str, Any]]
    timeout: float | None
    keywords: dict[str, Any]
    parameters: dict[str, tuple[Any, Any]]
    """The hint and the default of each."""
    result: Any

    def __getstate__(self) -> dict[str, object]:
        return {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}

    @functools.cached_property
    def interface(self) -> Interface:
        is_batched = self.keywords["max_batch_size"] > 0
        inputs, fields, nullable = {}, {}, set()
        for name, (hint, default) in self.parameters.items():
            with _naming(self.name, f"parameter {name!r}"):
                field = fields[name] = _field(
                    *_row(hint, default) if is_batched else (hint, default)
                )
                hint = _with_rules(field)
                # With any other default, an absent tensor could not also stand for None.
                if type(None) in hints.alternatives(hints.bare(hint)) and (
                    field.is_required() or field.default is None
                ):
                    nullable.add(name)
                inputs[name] = member_for(hint, is_batched, may_be_absent=name in nullable)
                inputs[name].reader.json_schema()
        with _naming(self.name, "the result"):
            result = hints.unaliased(self.result)
            if is_streaming := (get_origin(result) or result) in _STREAMS:
                result = next(iter(get_args(result)), Any)
            if is_batched:
                result = _without_exceptions(_row(result)[0])
            output = member_for(result, is_batched, may_be_absent=False)
            output.writer.json_schema(mode="serialization")
        return Interface(
            inputs,
            {OUTPUT: output},
            required={name for name, field in fields.items() if field.is_required()},
            nullable=nullable,
            is_batched=is_batched,
            is_streaming=is_streaming,
            is_typed=True,
            gives_record=hints.is_record(hints.bare(result)),
            fields=fields,
            description=self.description,
            examples=self.examples,
            timeout=self.timeout,
        )

    def add_model_keywords(self) -> dict[str, Any]:
        interface = self.interface
        parameters = {SOURCE_PARAMETER: self.source}
        if interface.outputs[OUTPUT].has_any_rank:
            parameters[ANY_RANK_PARAMETER] = "true"
        config = {
            "input": [
                {
                    "name": name,
                    "optional": name in interface.nullable or name not in interface.required,
                    "allow_ragged_batch": interface.is_batched and -1 in member.dims,
                }
                for name, member in interface.inputs.items()
            ],
            "version_policy": {"specific": {"versions": [self.version]}},
            "parameters": {key: {"string_value": text} for key, text in parameters.items()},
        }
        return self.keywords | {
            "inputs": _specs(interface.inputs),
            "outputs": _specs(interface.outputs),
            "config": merged(config, self.keywords["config"]),
        }


def _specs(members: Mapping[str, Member]) -> dict[str, object]:
    return {name: (member.data_type, member.dims) for name, member in members.items()}


@contextlib.contextmanager
def _naming(model_name: str, part: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, NameError, pydantic.PydanticUserError, InvalidArgumentError) as error:
        # What follows is pydantic's advice for its own classes.
        cause = str(error).partition("\n")[0].partition(". Set ")[0]
        raise TypeError(f"{part} of model {model_name!r} cannot be served: {cause}") from None


def _signature(target: Any) -> tuple[Callable[..., object], list[inspect.Parameter]]:
    if inspect.isfunction(inspect.unwrap(target)):
        return target, [*inspect.signature(target).parameters.values()]
    if not inspect.isclass(target):
        raise TypeError(
            f"a model is a function or a class, and its options are keywords: {target!r}"
        )
    if not inspect.isfunction(inspect.unwrap(target.__call__)):
        raise TypeError(f"the class {target.__name__} needs a method __call__")
    try:
        inspect.signature(target).bind()
    except TypeError as error:
        raise TypeError(
            f"the class {target.__name__} is built with no arguments: {error}"
        ) from None
    return target.__call__, [*inspect.signature(target.__call__).parameters.values()][1:]


def _resolved(
    name: str, function: Callable[..., object], parameters: list[inspect.Parameter]
) -> tuple[dict[str, tuple[Any, Any]], Any]:
    """The hints are evaluated one by one, so that an error can name the parameter."""

    def resolve(hint: object) -> Any:
        if hint is inspect.Parameter.empty:
            raise TypeError("it has no type annotation")
        holder: Any = types.SimpleNamespace(__annotations__={"hint": hint})
        names = inspect.unwrap(function).__globals__
        return get_type_hints(holder, names, include_extras=True)["hint"]

    resolved = {}
    for each in parameters:
        with _naming(name, f"parameter {each.name!r}"):
            if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                raise TypeError(f"it is {each.kind.description}, but a request names its members")
            default = ... if each.default is each.empty else each.default
            resolved[each.name] = resolve(each.annotation), default
    with _naming(name, "the result"):
        return resolved, resolve(inspect.signature(function).return_annotation)


def _row(hint: Any, default: Any = ...) -> tuple[Any, Any]:
    """The hint and the default of one row of a batch."""
    hint = hints.unaliased(hint)
    if get_origin(hint) not in _ROWS or not get_args(hint):
        raise TypeError("with max_batch_size it must be a list[...], with a row for each request")
    if isinstance(default, list | tuple):
        if len(default) != 1:
            raise TypeError("with max_batch_size its default must be a list of one row")
        [default] = default
    return get_args(hint)[0], default


def _field(hint: Any, default: Any) -> FieldInfo:
    """pydantic gathers the default and the bounds, wherever they were written."""
    config = pydantic.ConfigDict(defer_build=True)
    field = hint if default is ... else (hint, default)
    return pydantic.create_model("Parameter", __config__=config, value=field).model_fields["value"]


def _with_rules(field: FieldInfo) -> Any:
    tag = [] if field.discriminator is None else [pydantic.Field(discriminator=field.discriminator)]
    return hints.annotated(field.annotation, *field.metadata, *tag)


def _without_exceptions(hint: Any) -> Any:
    kinds = hints.alternatives(hints.unaliased(hint))
    return hints.union(
        [each for each in kinds if BaseException not in getattr(each, "__mro__", ())]
    )
