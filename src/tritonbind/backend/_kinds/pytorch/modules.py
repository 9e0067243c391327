"""Models that are called through `forward`: TorchScript, and the class in a `model.py`."""

from __future__ import annotations

import inspect
import re
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from ....capi import InvalidArgumentError
from ....config._inputs import controls
from ..arrays.config import Config, output_dims
from .library import torch
from .program import Binding, Program, input_types, require_distinct, require_tensors

_INDEXED = re.compile(r"(?:(?!__).)*__([0-9]+)")
_REQUIRED = inspect.Parameter.empty
_TEXTS = "List[str]"


class Argument(NamedTuple):
    name: str
    default: Any = _REQUIRED
    type: str | None = None
    """As TorchScript spells it."""


class Script(Program):
    """A TorchScript module. With `in_order`, the names of its tensors do not matter."""

    def __init__(self, module: Any, *, in_order: bool) -> None:
        self._forward, self._in_order = module.forward, in_order

    def bind(self, config: Config) -> Binding:
        require_tensors(config)
        schema = self._forward.schema
        arguments = [
            Argument(
                each.name,
                each.default_value if each.has_default_value() else _REQUIRED,
                str(each.type),
            )
            for each in schema.arguments[1:]
        ]
        outputs = _output_positions(config, self._in_order)
        _require_results(outputs, schema.returns[0].type)
        if [each.type for each in arguments] != ["Dict[str, Tensor]"]:
            inputs = _input_positions(config, arguments, self._in_order)
            return Binding(self._forward, [each.default for each in arguments], inputs, outputs)
        names = list(input_types(config))

        def call(*values: Any) -> Any:
            given = zip(names, values, strict=True)
            return self._forward({name: value for name, value in given if value is not None})

        return Binding(call, [None] * len(names), _numbered(names), outputs)


class Eager(Program):
    """An `nn.Module`, which is compiled if there are options for that."""

    def __init__(self, module: Any, compile_options: dict[str, Any] | None) -> None:
        self._parameters = inspect.signature(module.forward).parameters.values()
        self._call = module if compile_options is None else torch.compile(module, **compile_options)

    def bind(self, config: Config) -> Binding:
        require_tensors(config)
        positional = (each for each in self._parameters if each.kind < each.VAR_POSITIONAL)
        arguments = [Argument(each.name, each.default) for each in positional]
        if any(each.kind == each.VAR_POSITIONAL for each in self._parameters):
            arguments += [Argument(each["name"]) for each in config["input"][len(arguments) :]]
        inputs = _input_positions(config, arguments, in_order=True)
        defaults = [each.default for each in arguments]
        return Binding(self._call, defaults, inputs, _output_positions(config, in_order=True))


def build_module(source: ModuleType, weights: Path | None) -> Any:
    """The first class, by name, that needs no arguments and that the weights fit."""
    state = _read_state(weights) if weights else None
    problems = []
    for name, found in inspect.getmembers(source, inspect.isclass):
        if not issubclass(found, torch.nn.Module) or found.__module__.startswith("torch."):
            continue
        try:
            inspect.signature(found).bind()
        except TypeError as error:
            problems.append(f"{name}: {error}")
            continue
        module: Any = found()
        try:
            if state is not None:
                module.load_state_dict(state)
            return module.eval()
        except RuntimeError as error:
            problems.append(f"{name}: {error}")
    summary = "it needs a subclass of torch.nn.Module that takes no arguments and fits the weights"
    raise InvalidArgumentError("\n".join([summary, *problems]))


def _read_state(file: Path) -> Any:
    try:
        return torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:
        # PyTorch's text advises weights_only=False, for which there is no setting here.
        cause = re.search(r"GLOBAL \S+", str(error)) or str(error).split(". ")
        raise InvalidArgumentError(
            f"{file} is not a state dict of plain tensors ({cause[0]}): "
            "write it with torch.save(module.state_dict(), path)"
        ) from None


def _index(name: str) -> int | None:
    found = _INDEXED.fullmatch(name)
    return int(found[1]) if found else None


def _numbered(names: list[str]) -> dict[str, int]:
    return {name: position for position, name in enumerate(names)}


def _input_positions(config: Config, arguments: list[Argument], in_order: bool) -> dict[str, int]:
    """By the first rule that fits all of the client's inputs: name, `NAME__INDEX`, or order."""
    by_name = _numbered([each.name for each in arguments])
    names, types = [each["name"] for each in config["input"]], input_types(config)
    positions: dict[str, int] = {}
    if not in_order and all(name in by_name for name in names):
        positions = {name: by_name[name] for name in types if name in by_name}
    elif in_order or any(_index(name) is None for name in names):
        described = (name for each in config["batch_input"] for name in each["target_name"])
        positions = _numbered([*names, *described])
    for name in types:
        position = positions.get(name, by_name.get(name) if _index(name) is None else _index(name))
        if position is not None and position < len(arguments):
            positions[name] = position
            _check_argument(name, types[name], arguments[position])
        elif not (in_order and name in dict(controls(config))):  # NVIDIA's gives those to none.
            raise InvalidArgumentError(
                f"input {name!r} fits no argument of forward, which takes {list(by_name)}: give it "
                "such a name or NAME__INDEX, or remove it"
            )
    needed = [(by_name[each.name], each.name) for each in arguments if each.default is _REQUIRED]
    require_distinct(positions, needed)
    for each in config["input"]:
        if each["optional"] and arguments[positions[each["name"]]].default is _REQUIRED:
            raise InvalidArgumentError(
                f"input {each['name']!r} is optional, but forward has no default for it"
            )
    return positions


def _check_argument(name: str, data_type: str, argument: Argument) -> None:
    given = _TEXTS if data_type == "TYPE_STRING" else "Tensor"
    if argument.type not in (None, given, f"Optional[{given}]"):
        raise InvalidArgumentError(
            f"input {name!r} is {data_type}, and so a {given}, but forward takes "
            f"{argument.name}: {argument.type}. Change its data_type or that argument"
        )


def _output_positions(config: Config, in_order: bool) -> dict[str, int]:
    """By `NAME__INDEX` if all outputs have one, or else by order. New states follow them."""
    names = [each["name"] for each in config["output"]]
    is_indexed = not in_order and all(_index(name) is not None for name in names)
    positions = _numbered(list(dict.fromkeys([*names, *output_dims(config)])))
    for name in positions:
        if (index := _index(name)) is not None and (is_indexed or name not in names):
            positions[name] = index
    return positions


def _require_results(outputs: dict[str, int], returned: Any) -> None:
    if returned.kind() == "TupleType":
        count = len(returned.elements())
    elif str(returned) in ("Tensor", _TEXTS):
        count = 1
    else:  # The length of a list or a dict shows only in a run.
        return
    for name, position in outputs.items():
        if position >= count:
            raise InvalidArgumentError(
                f"output {name!r} is result {position}, counted from 0, but forward returns only "
                f"{returned}: rename or remove that output"
            )
