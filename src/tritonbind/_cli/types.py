"""`tritonbind types`."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import Server, TritonError
from .._model.model import signature_now
from . import CommandError, _typed_module
from ._embedded import FORMAT_VERSION, Parser, describe, load, model_names, serving

_EPILOG = """\
exit status: 0 written or current, 1 out of date or a model failed, 2 wrong usage"""


def main(argv: Sequence[str], prog: str) -> int:
    parser = Parser(prog, "Write a Python module with the types of the models.", _EPILOG)
    parser.add_argument(
        "models", nargs="*", default=[], metavar="MODEL", help="the default is every model"
    )
    parser.add_argument(
        "-o", "--output", required=True, type=Path, metavar="FILE", help="the module, as typed.py"
    )
    parser.add_argument(
        "--check", action="store_true", help="write nothing; say how the models differ from it"
    )
    arguments = parser.parse_intermixed_args(argv)
    path: Path = arguments.output
    with serving(arguments) as (server, output):
        old = _written(path, is_needed=arguments.check)
        names = sorted(model_names(server, arguments.models))
        if not names:
            raise CommandError("the repository has no models")
        new = {name: _interface(server, name) for name in names}
        changes = [] if old is None else list(_typed_module.differences(old, new))
        if not arguments.check:
            _write(path, _typed_module.render(new))
        if arguments.json:
            document = {"format_version": FORMAT_VERSION, "models": names, "differences": changes}
            print(json.dumps(document, indent=2, ensure_ascii=False), file=output)
        else:
            count = f"{len(names)} model{'s' * (len(names) > 1)}"
            verdict = "is out of date: run this without --check" if changes else "is up to date"
            last = f"{path} {verdict}" if arguments.check else f"wrote {path}: {count}"
            print(*changes, last, sep="\n", file=output)
    return int(arguments.check and bool(changes))


def _written(path: Path, *, is_needed: bool) -> dict[str, _typed_module.Interface] | None:
    if not path.exists() and not is_needed:
        if not path.absolute().parent.is_dir():
            raise CommandError(f"there is no folder {str(path.parent)!r}")
        return None
    source = path.read_bytes()
    found = _typed_module.interfaces_in(source)
    if is_needed and found is None:
        raise CommandError(f"{str(path)!r} is not a module as this command writes it")
    if not is_needed and source.strip() and not _typed_module.is_ours(source):
        raise CommandError(f"{str(path)!r} was not written by this command, so it is left as it is")
    return found


def _interface(server: Server, name: str) -> _typed_module.Interface:
    # Only a loaded model has the config that its backend completes.
    try:
        model = describe(load(server, name))
    except TritonError as error:
        raise type(error)(f"model {name!r} did not load, so it has no types: {error}") from None

    def tensors(listed: list[dict[str, Any]]) -> dict[str, _typed_module.Tensor]:
        return {
            each["name"]: {
                "datatype": each["datatype"],
                "shape": each["shape"],
                "optional": each.get("optional", False),
            }
            for each in listed
        }

    # An ensemble hands its sequence on to its steps.
    configs = signature_now(server.model(name)).scheduling.configs
    return {
        "max_batch_size": model["max_batch_size"],
        "streams": model["streams"],
        "stateful": any("sequence_batching" in each for each in configs),
        "inputs": tensors(model["inputs"]),
        "outputs": tensors(model["outputs"]),
    }


def _write(path: Path, source: str) -> None:
    """All or nothing, since a running program may import it."""
    path = path.resolve()
    staged = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        staged.write_text(source, encoding="utf-8")
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)
