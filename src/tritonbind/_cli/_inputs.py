"""The inputs of `tritonbind infer`: read first, and cast once the model's types are known."""

import argparse
import contextlib
import functools
import io
import os
import sys
import tokenize
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy

from .. import DataType, Tensor, TritonError, to_data_type
from .._tensor.json import to_data
from .._tensor.json_text import parse
from .._tensor.shapes import fit_shape
from . import CommandError
from ._embedded import listed, one_line

_NPY_MAGIC = b"\x93NUMPY"
_NPZ_MAGIC = b"PK\x03\x04"


class _Strings(list[bytes]):
    """Text that was given as such, and so is never taken for a number."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "inputs (each may be repeated; a FILE of - is standard input)"
    )
    group.add_argument(
        "--inputs",
        action="append",
        default=[],
        metavar="JSON|FILE",
        help="a JSON object that maps input names to values",
    )
    for flags, metavar, summary in [
        (["-i", "--input"], "NAME=JSON|FILE", "a JSON value, or a .npy or JSON file"),
        (["-t", "--text"], "NAME=TEXT", "a string; repeat the name for a list of strings"),
        (["--text-file"], "NAME=FILE", "a UTF-8 file as one string"),
        (["--lines"], "NAME=FILE", "a UTF-8 file as one string for each line"),
        (["--binary-file"], "NAME=FILE", "a file's exact bytes as one element, such as an image"),
    ]:
        group.add_argument(
            *flags,
            dest="named_inputs",
            action="append",
            default=[],
            type=functools.partial(_named_input, flags[-1]),
            metavar=metavar,
            help=summary,
        )


def _named_input(option: str, argument: str) -> tuple[str, str, str]:
    return option, *assignment(argument)


def assignment(argument: str) -> tuple[str, str]:
    name, equals, value = argument.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {argument[:40]!r}")
    return name, value


def read(arguments: argparse.Namespace) -> dict[str, Any]:
    """Arrays, parsed JSON and strings, by input name."""
    sources = [source for option, _, source in arguments.named_inputs if option != "--text"]
    if [*sources, *arguments.inputs, arguments.requests].count("-") > 1:
        raise CommandError("standard input can be read only once")
    given: list[tuple[str, Any]] = []
    for source in arguments.inputs:
        with naming("--inputs"):
            given.extend(require_object(_read_value(source)).items())
    for option, name, source in arguments.named_inputs:
        with naming(f"input {name!r}"):
            is_value = option == "--input"
            given.append((name, _read_value(source) if is_value else _read_strings(option, source)))
    values: dict[str, Any] = {}
    for name, value in given:
        if name not in values:
            values[name] = value
        elif isinstance(value, _Strings) and isinstance(values[name], _Strings):
            values[name].extend(value)
        else:
            raise CommandError(f"input {name!r} was given twice")
    return values


def require_object(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError('expected a JSON object, such as {"NAME": [1, 2]}')
    return value


def _read_bytes(source: str) -> bytes:
    return sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes()


def _read_value(source: str) -> Any:
    try:
        return parse(source)
    except ValueError as error:
        if source != "-" and not os.path.exists(source):
            if source.lstrip().startswith(("[", "{", '"')):
                raise ValueError(f"not valid JSON: {error}") from None
            raise ValueError(
                f"{source!r} is neither a file nor JSON; for text, use --text"
            ) from None
    content = _read_bytes(source)
    if content.startswith(_NPZ_MAGIC):
        raise ValueError(f"{source!r} is an archive: save each array with numpy.save")
    if content.startswith(_NPY_MAGIC):
        try:
            return numpy.load(io.BytesIO(content), allow_pickle=False)
        except (ValueError, MemoryError, OverflowError, tokenize.TokenError) as error:
            raise ValueError(f"cannot read {source!r}: {error}") from None
    try:
        return parse(content)
    except ValueError as error:
        raise ValueError(f"{source!r} is neither .npy nor valid JSON: {error}") from None


def _read_strings(option: str, source: str) -> _Strings:
    if option == "--text":
        return _Strings([os.fsencode(source)])
    content = _read_bytes(source)
    if option == "--binary-file":
        return _Strings([content])
    with io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig") as file:
        try:
            texts = list(file) if option == "--lines" else [file.read()]
        except UnicodeDecodeError as error:
            raise ValueError(f"{source!r} is not UTF-8 text: {error}") from None
    # Blank lines elsewhere stay, so that row N of the result is line N of the file.
    while option == "--lines" and texts and texts[-1].isspace():
        texts.pop()
    if not texts:
        raise ValueError(f"{source!r} has no lines of text")
    return _Strings(text.removesuffix("\n").encode() for text in texts)


def to_tensors(
    values: dict[str, Any], model: dict[str, Any], *, partial: bool = False, is_exact: bool = True
) -> dict[str, Tensor]:
    """Give each value the type and rank that the described model wants."""
    inputs = {each["name"]: each for each in model["inputs"]}
    for name in values:
        if name not in inputs:
            raise CommandError(f"the model has no input {name!r}; it has {listed(list(inputs))}")
    tensors = {}
    for name, wanted in inputs.items():
        with naming(f"input {name!r} ({wanted['datatype']} {wanted['shape']})"):
            if name in values:
                tensor = _cast(values[name], to_data_type(wanted["datatype"]), is_exact)
                shape = fit_shape(tensor.shape, wanted["shape"], model["max_batch_size"] > 0)
                tensors[name] = Tensor(tensor.data_type, shape, tensor)
            elif not (partial or wanted["optional"]):
                raise ValueError("it is required, and was not given")
    return tensors


def _cast(value: Any, data_type: DataType, is_exact: bool) -> Tensor:
    if isinstance(value, numpy.ndarray | Tensor):
        return Tensor.from_object(value, data_type)
    if isinstance(value, _Strings):
        if data_type is not DataType.BYTES:
            raise ValueError("it takes numbers, not text: use --input")
        value = value[0] if len(value) == 1 else list(value)
    data, shape = to_data(value, data_type, is_exact)
    return Tensor(data_type, shape, data)


@contextlib.contextmanager
def naming(subject: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, TritonError) as error:
        raise CommandError(f"{subject}: {one_line(str(error))}") from None
