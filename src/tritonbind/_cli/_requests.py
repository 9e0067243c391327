"""`tritonbind infer --requests`: a JSON Lines file through `Model.map`."""

import argparse
import codecs
import collections
import contextlib
import sys
from collections.abc import Iterator
from typing import Any, BinaryIO, TextIO

from tqdm import tqdm

from .. import InferenceResponse, Model, Tensor
from .._tensor import json, json_text
from . import CommandError, _inputs, _results
from ._embedded import FORMAT_VERSION, one_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("many requests (the other inputs then go with each)")
    group.add_argument(
        "--requests", metavar="FILE", help="JSON Lines: an object of inputs on each line"
    )
    group.add_argument(
        "--concurrency", type=int, default=64, metavar="N", help="requests in flight (default: 64)"
    )
    group.add_argument(
        "--keep-going", action="store_true", help="report a line that fails, and go on"
    )


def opened(source: str | None) -> contextlib.AbstractContextManager[BinaryIO | None]:
    """Before the server starts, so that a wrong path costs no load."""
    if source is None or source == "-":
        return contextlib.nullcontext(None if source is None else sys.stdin.buffer)
    with _inputs.naming("--requests"):
        return open(source, "rb")


class Requests:
    """The lines of a file, as the rows of one model."""

    def __init__(self, file: BinaryIO, shared: dict[str, Any], description: dict[str, Any]) -> None:
        if description["streams"] or description["stateful"]:
            kind = "streams" if description["streams"] else "is stateful"
            raise CommandError(
                f"--requests needs independent, single responses, and the model {kind}"
            )
        self._file, self._description = file, description
        self._shared = _inputs.to_tensors(shared, description, partial=True)

    def responses(
        self, model: Model, concurrency: int, options: dict[str, Any]
    ) -> Iterator[tuple[int, InferenceResponse | str]]:
        """The number of each line, with its response or the reason why it has none."""
        sent: collections.deque[tuple[int, str | None]] = collections.deque()

        def rows() -> Iterator[Any]:
            for number, line in _lines(self._file):
                try:
                    row, refusal = self._row(line), None
                except (ValueError, CommandError) as error:
                    # `map` refuses this too, and so keeps the line's place.
                    row, refusal = None, str(error)
                sent.append((number, refusal))
                yield row

        for response in model.map(rows(), concurrency, raise_on_error=False, **options):
            number, refusal = sent.popleft()
            if response.error is None:
                yield number, response
            else:
                yield number, refusal or str(response.error).removeprefix(f"row {response.row}: ")

    def count(self) -> int | None:
        """None for a pipe."""
        if not self._file.seekable():
            return None
        start = self._file.tell()
        count = sum(1 for _ in _lines(self._file))
        self._file.seek(start)
        return count

    def _row(self, line: bytes, is_exact: bool = False) -> dict[str, Tensor]:
        try:
            values = json_text.parse(line.decode(), is_exact)
        except ValueError as error:
            # Its "line 1" would mislead.
            raise ValueError(f"not valid JSON: {error}".replace("line 1 col", "col")) from None
        members = _inputs.require_object(values)
        if twice := members.keys() & self._shared.keys():
            raise ValueError(f"input {min(twice)!r} was given twice")
        try:
            return _inputs.to_tensors(self._shared | members, self._description, is_exact=is_exact)
        except json.NeedsDigits:
            return self._row(line, is_exact=True)


def _lines(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    for number, line in enumerate(file, 1):
        if content := line.removeprefix(codecs.BOM_UTF8).rstrip():
            yield number, content


def run(
    requests: Requests,
    model: Model,
    options: dict[str, Any],
    folder: _results.Folder | None,
    arguments: argparse.Namespace,
    output: TextIO,
) -> None:
    """Print the result of each line, in order."""
    is_watched = sys.stderr.isatty()
    total = requests.count() if is_watched else None
    responses = requests.responses(model, arguments.concurrency, options)
    failures = 0
    with tqdm(responses, total=total, unit=" requests", disable=not is_watched) as progress:

        def show(text: str, file: TextIO) -> None:
            shares_screen = is_watched and file.isatty()
            with tqdm.external_write_mode() if shares_screen else contextlib.nullcontext():
                print(text, file=file)

        for line, result in progress:
            if isinstance(result, InferenceResponse):
                show(_results.render(result, line, folder, arguments.json, is_line=True), output)
                continue
            reason = result if arguments.verbose else one_line(result)
            if not arguments.keep_going:
                raise CommandError(f"line {line}: {reason}")
            failures += 1
            show(f"line {line}: {reason}", sys.stderr)
            if arguments.json:
                record = {"format_version": FORMAT_VERSION, "line": line, "error": reason}
                show(json.dumps(record), output)
    if failures:
        raise CommandError(f"{failures} of the requests failed")
