"""The source of a typed module, and the interfaces that one was written from."""

import ast
import keyword
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from typing import TypedDict

from .. import TRITON_TO_NUMPY_DTYPE, DataType

_INTERFACES = "INTERFACES"
# Every name that the module uses itself begins with an underscore, and none from a config does.
_PREAMBLE = '''\
# Written by `tritonbind types`. Do not edit.
# ruff: noqa
"""The models of a repository, with types: `Models(server).NAME.infer(INPUT=...).OUTPUT`."""

from __future__ import annotations

import functools as _functools
import typing as _typing

import numpy as _numpy
import numpy.typing as _arrays

import tritonbind as _tritonbind
from tritonbind import typed as _typed'''


class Tensor(TypedDict):
    datatype: str
    shape: list[int]
    optional: bool


class Interface(TypedDict):
    """All that a model's callers depend on. Shapes include the batch dimension."""

    max_batch_size: int
    streams: bool
    stateful: bool
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


def render(models: Mapping[str, Interface]) -> str:
    """A module for these models."""
    attributes = _identifiers(models, reserved=())
    taken = {"Models", _INTERFACES, *attributes.values()}
    blocks, members = [_PREAMBLE], []
    for name, interface in models.items():
        stem = "".join(word[:1].upper() + word[1:] for word in attributes[name].split("_"))
        outputs, model = (_unique(_legal(stem + end), taken) for end in ("Outputs", "Model"))
        blocks += [_outputs_class(outputs, name, interface)]
        blocks += [_model_class(model, outputs, name, interface)]
        members.append(
            f"    @_functools.cached_property\n"
            f"    def {attributes[name]}(self) -> {model}:\n"
            f"{_docstring(8, _describe(name, interface))}\n"
            f"        return {model}(self._server.model({name!r}))"
        )
    constructor = (
        "class Models:\n"
        '    """The models of a running server."""\n\n'
        "    def __init__(self, server: _tritonbind.Server) -> None:\n"
        "        self._server = server"
    )
    blocks.append("\n\n".join([constructor, *members]))
    entries = "".join(f"    {name!r}: {interface!r},\n" for name, interface in models.items())
    blocks.append(
        "# What `tritonbind types --check` compares the repository with.\n"
        f"{_INTERFACES}: dict[str, dict[str, _typing.Any]] = {{\n{entries}}}"
    )
    return "\n\n\n".join(blocks) + "\n"


def interfaces_in(source: bytes) -> dict[str, Interface] | None:
    """Those that a typed module holds, or None for any other file. Nothing in it is run."""
    try:
        for node in ast.parse(source).body:
            if isinstance(node, ast.AnnAssign) and ast.unparse(node.target) == _INTERFACES:
                found: dict[str, Interface] = ast.literal_eval(node.value or node)
                is_whole = all(it.keys() >= Interface.__required_keys__ for it in found.values())
                return found if is_whole else None
    except (AttributeError, SyntaxError, TypeError, ValueError):
        pass
    return None


def is_ours(source: bytes) -> bool:
    """Whether a file was written by this command, even if a merge has since spoilt it."""
    return _PREAMBLE.partition("\n")[0].encode() in source


def differences(old: Mapping[str, Interface], new: Mapping[str, Interface]) -> Iterator[str]:
    """A line for each way in which the models are no longer as in a module."""
    for name in sorted(old.keys() | new.keys()):
        if name not in old or name not in new:
            yield f"model {name!r} is {'new' if name in new else 'gone'}"
            continue
        was, now = old[name], new[name]
        for trait in ("max_batch_size", "streams", "stateful"):
            if was[trait] != now[trait]:
                yield f"model {name!r}: {trait} was {was[trait]}, and is {now[trait]}"
        for kind, before, after in (
            ("input", was["inputs"], now["inputs"]),
            ("output", was["outputs"], now["outputs"]),
        ):
            for tensor in sorted(before.keys() | after.keys()):
                subject = f"model {name!r}: {kind} {tensor!r}"
                if tensor not in after:
                    yield f"{subject} is gone"
                elif tensor not in before:
                    yield f"{subject} is new: {_type(after[tensor])}"
                elif before[tensor] != after[tensor]:
                    yield f"{subject} was {_type(before[tensor])}, and is {_type(after[tensor])}"


def _outputs_class(class_name: str, model: str, interface: Interface) -> str:
    parts = [f"class {class_name}(_typed.Outputs):\n{_docstring(4, [f'A response of {model!r}.'])}"]
    for name, attribute in _output_names(interface).items():
        tensor = interface["outputs"][name]
        data_type = tensor["datatype"]
        # BYTES is decoded into a new array; the others are views.
        decorator = "_functools.cached_property" if data_type == "BYTES" else "property"
        parts.append(
            f"    @{decorator}\n"
            f"    def {attribute}(self) -> _arrays.NDArray[{_element_type(data_type)}]:\n"
            f"{_docstring(8, [_line(attribute, name, tensor)])}\n"
            f"        return self._array({name!r}, _tritonbind.DataType.{data_type})"
        )
    return "\n\n".join(parts)


def _model_class(class_name: str, outputs: str, model: str, interface: Interface) -> str:
    keywords, tensors = _input_names(interface), interface["inputs"]
    parameters = ["self", "*"] if keywords else ["self"]
    for name, tensor in tensors.items():
        default = " | None = None" if tensor["optional"] else ""
        parameters.append(f"{keywords[name]}: _typed.{tensor['datatype']}{default}")
    inputs = "{" + ", ".join(f"{name!r}: {keywords[name]}" for name in tensors) + "}"
    if any(each["optional"] for each in tensors.values()):
        inputs = f"self._given({inputs})"
    call, async_call = f"self._infer(inputs={inputs})", f"self._async_infer(inputs={inputs})"
    if interface["streams"]:
        methods = [
            ("def infer", f"_typed.Stream[{outputs}]", f"_typed.Stream({call}, self._outputs)"),
            (
                "def async_infer",
                f"_typed.AsyncStream[{outputs}]",
                f"_typed.AsyncStream({async_call}, self._outputs)",
            ),
        ]
    else:
        methods = [
            ("def infer", outputs, f"self._outputs({call}.result())"),
            ("async def async_infer", outputs, f"self._outputs(await {async_call}.result())"),
        ]
    base = "StatefulModel" if interface["stateful"] else "TypedModel"
    description = _describe(model, interface)
    parts = [
        f"class {class_name}(_typed.{base}):\n{_docstring(4, description[:1])}",
        f"    _outputs = {outputs}",
    ]
    listed = "".join(f"        {each},\n" for each in parameters)
    for heading, returns, body in methods:
        parts.append(
            f"    {heading}(\n{listed}    ) -> {returns}:\n"
            f"{_docstring(8, description)}\n        return {body}"
        )
    return "\n\n".join(parts)


def _describe(model: str, interface: Interface) -> list[str]:
    size = interface["max_batch_size"]
    lines = [f"The model {model!r}."]
    lines[0] += f" The first dimension is a batch of up to {size}." if size else ""
    lines[0] += " It streams its responses." if interface["streams"] else ""
    lines[0] += " Its requests belong to sequences." if interface["stateful"] else ""
    for title, tensors, names in (
        ("Args:", interface["inputs"], _input_names(interface)),
        ("Outputs:", interface["outputs"], _output_names(interface)),
    ):
        if tensors:
            lines += ["", title, *(f"    {_line(names[it], it, tensors[it])}" for it in tensors)]
    return lines


def _line(identifier: str, name: str, tensor: Tensor) -> str:
    return f"{identifier}: {_type(tensor)}" + (f", named {name!r}" if name != identifier else "")


def _type(tensor: Tensor) -> str:
    return f"{tensor['datatype']} {tensor['shape']}" + (" optional" if tensor["optional"] else "")


def _element_type(data_type: str) -> str:
    if data_type == "BF16":
        return "_typing.Any"
    if data_type == "BOOL":  # Its name is `bool` only from NumPy 2 on.
        return "_numpy.bool_"
    return f"_numpy.{TRITON_TO_NUMPY_DTYPE[DataType[data_type]].__name__}"


def _docstring(indent: int, lines: list[str]) -> str:
    escaped = [each.replace("\\", "\\\\").replace('"', '\\"') for each in lines]
    escaped[0] = f'"""{escaped[0]}'
    ended = [*escaped, '"""'] if len(lines) > 1 else [f'{escaped[0]}"""']
    return "\n".join(each and " " * indent + each for each in ended)


def _input_names(interface: Interface) -> dict[str, str]:
    return _identifiers(interface["inputs"], reserved=("self",))


def _output_names(interface: Interface) -> dict[str, str]:
    return _identifiers(interface["outputs"], reserved=("property", "raw_response"))


def _identifiers(names: Iterable[str], reserved: Iterable[str]) -> dict[str, str]:
    """A Python name for each. Those that are legal as they stand come first in a clash."""
    taken = set(reserved)
    legal = {name: _legal(name) for name in names}
    order = sorted(legal, key=lambda name: (legal[name] != name or name in taken, name))
    chosen = {name: _unique(legal[name], taken) for name in order}
    return {name: chosen[name] for name in legal}


def _legal(name: str) -> str:
    # Python reads its names in this normal form.
    letters = unicodedata.normalize("NFKC", name)
    name = "".join(each if f"x{each}".isidentifier() else "_" for each in letters).lstrip("_")
    name = unicodedata.normalize("NFKC", name if name.isidentifier() else f"x_{name}")
    return f"{name}_" if keyword.iskeyword(name) else name


def _unique(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    taken.add(name)
    return name
