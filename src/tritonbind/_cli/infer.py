"""`tritonbind infer`."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from .. import Server
from . import _inputs, _requests, _results
from ._embedded import Parser, describe, load, model_names, serving

# How far a streaming model may run ahead of a slow pipe.
_MAX_BUFFERED = 64
_EPILOG = """\
examples:
  %(prog)s models softmax -i 'logits=[1, 2, 3]'
  %(prog)s models resnet -i image=cat.npy --save results
  %(prog)s models embed --lines TEXT=sentences.txt --json
  echo '{"a": [1], "b": [2]}' | %(prog)s models add --inputs -
  %(prog)s models add --requests pairs.jsonl --json > sums.jsonl

exit status: 0 success, 1 failure, 2 wrong usage, 130 interrupted, 141 closed pipe"""


def main(argv: Sequence[str], prog: str) -> int:
    parser = _parser(prog)
    arguments = parser.parse_intermixed_args(argv)
    if arguments.concurrency < 1:
        parser.error("--concurrency must be at least 1")
    values = _inputs.read(arguments)
    with _requests.opened(arguments.requests) as file, serving(arguments) as (server, output):
        for name in model_names(server, [*arguments.load, arguments.model]):
            load(server, name)
        _infer(server, arguments, values, file, output)
    return 0


def _infer(
    server: Server,
    arguments: argparse.Namespace,
    values: dict[str, Any],
    file: BinaryIO | None,
    output: TextIO,
) -> None:
    model = server.model(arguments.model, arguments.model_version)
    description = describe(model)
    options = {"parameters": dict(arguments.parameter), "requested_outputs": arguments.output}
    if file is not None:
        requests = _requests.Requests(file, values, description)
        folder = _folder(arguments, description, numbered=True)
        return _requests.run(requests, model, options, folder, arguments, output)
    inputs = _inputs.to_tensors(values, description)
    request: dict[str, Any] = {"inputs": inputs, "max_buffered": _MAX_BUFFERED, **options}
    folder = _folder(arguments, description, numbered=description["streams"])
    if description["stateful"]:
        responses = model.sequence().infer(**request, end=True)
    else:
        responses = model.infer(**request)
    with responses:
        for index, response in enumerate(responses):
            if response.outputs or response.parameters or not description["streams"]:
                print(_results.render(response, index, folder, arguments.json), file=output)


def _folder(
    arguments: argparse.Namespace, description: dict[str, Any], *, numbered: bool
) -> _results.Folder | None:
    names = arguments.output or [each["name"] for each in description["outputs"]]
    return None if arguments.save is None else _results.Folder(arguments.save, names, numbered)


def _parser(prog: str) -> Parser:
    parser = Parser(
        prog, "Load one model, send it requests, and print or save its outputs.", _EPILOG
    )
    parser.usage = "%(prog)s REPOSITORY MODEL [OPTION ...]"
    parser.add_argument("model", metavar="MODEL", help="the model's name")
    _inputs.add_arguments(parser)
    _requests.add_arguments(parser)
    parser.add_argument(
        "--model-version", type=int, default=-1, metavar="N", help="the default is the latest"
    )
    parser.add_argument(
        "--load",
        action="append",
        default=[],
        metavar="MODEL",
        help="also load this model, for a Python model that calls it",
    )
    parser.add_argument(
        "-p",
        "--parameter",
        action="append",
        default=[],
        type=_parameter,
        metavar="NAME=VALUE",
        help="a request parameter: a JSON number, boolean or string, or else text",
    )
    parser.add_argument(
        "--output", action="append", metavar="NAME", help="ask only for the outputs so named"
    )
    parser.add_argument(
        "--save", type=Path, metavar="FOLDER", help="write each output to a file in this folder"
    )
    return parser


def _parameter(argument: str) -> tuple[str, str | int | float]:
    name, text = _inputs.assignment(argument)
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return name, text
    return name, value if isinstance(value, str | int | float) else text
