"""Why a start or a load failed.

A backend's failure is in the server's own index. Only the log has the reason why a model's folder
or config could not be read, and the log is that of every server in the process.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from .. import capi
from .._logging.records import Record
from ..config import ModelIndexEntry
from ..config._forms import syntax_error
from .options import Options, repository_paths, startup_model_names

_ERRORS_BY_PREFIX = {
    "Unknown": capi.UnknownError,
    "Internal": capi.InternalError,
    "Not found": capi.NotFoundError,
    "Invalid argument": capi.InvalidArgumentError,
    "Unavailable": capi.UnavailableError,
    "Unsupported": capi.UnsupportedError,
    "Already exists": capi.AlreadyExistsError,
}
# Triton's advice to specify a runtime is wrong, unless a library has an unusual name.
_NO_BACKEND = re.compile(
    r"unable to find backend library (for backend '(?P<name>[^']*)', try specifying runtime on the "
    r"model configuration|'libtriton_(?P<library>[^']*)\.so' for model '[^']*', "
    r"searched: ('[^']*' ?)*)"
)
_UNPARSED_CONFIG = "failed to read text proto from "


def logged_causes(errors: Iterable[Record]) -> list[str]:
    """What the repository manager complained of."""
    messages = (each.message for each in errors if each.filename == "model_repository_manager.cc")
    return list(dict.fromkeys(messages))


def start_verdict(errors: Iterable[Record]) -> str | None:
    """What ServerNew would have returned, which is the last error that it logs itself."""
    verdicts = [record.message for record in errors if record.filename == "tritonserver.cc"]
    return verdicts[-1] if verdicts else None


def start_error(
    verdict: str | None, logged: list[str], index: list[ModelIndexEntry], options: Options
) -> capi.TritonError:
    """The error of a start, with the causes that concern this server's own models."""
    prefix, _, summary = (verdict or "Internal: no cause was logged").partition(": ")
    wanted = startup_model_names(options)
    # The index omits a model that has no version.
    folders = (folder for path in repository_paths(options) for folder in Path(path).glob("*"))
    names = {*wanted, *(entry["name"] for entry in index), *(folder.name for folder in folders)}
    causes = [cause for cause in logged if any(_mentions(cause, name) for name in names)]
    for entry in index:
        name, reason = entry["name"], entry.get("reason")
        is_missing = "state" not in entry and (name in wanted or wanted == ["*"])
        if reason:
            causes.append(f"failed to load {name!r} version {entry.get('version')}: {reason}")
        elif is_missing and not any(_mentions(cause, name) for cause in causes):
            # The one failure that Triton neither logs nor lists.
            causes.append(f"{name!r} needs at least one version folder that its policy allows")
    error_type = _ERRORS_BY_PREFIX.get(prefix, capi.InternalError)
    return error_type(explained(f"the server failed to start: {summary}", causes))


def poll_error(errors: Iterable[Record], index: list[ModelIndexEntry]) -> capi.TritonError | None:
    """What a poll could not load. The index has no reason for a reload that failed."""
    files = "model_repository_manager.cc", "model_lifecycle.cc"
    logged = dict.fromkeys(each.message for each in errors if each.filename in files)
    causes = [cause for cause in logged if any(_mentions(cause, row["name"]) for row in index)]
    summary = "the poll could not load every model:"
    return capi.InvalidArgumentError(explained(summary, causes)) if causes else None


def explained(summary: str, causes: list[str]) -> str:
    """The summary, and a line for each cause that it does not already give."""
    # A cause begins with the model's name, and its end may be in the summary already.
    news = [cause for cause in causes if cause.split(": ", 1)[-1].strip() not in summary]
    text = "\n- ".join([summary.rstrip(), *map(_with_syntax_error, news)])
    return _NO_BACKEND.sub(_lacking_backend, text)


def _lacking_backend(found: re.Match[str]) -> str:
    name = found["name"] or found["library"]
    return (
        f"this Triton runtime has no {name!r} backend. Export the model to ONNX, call its library "
        "from a model.py, or use a Triton installation that has the backend, such as NVIDIA's "
        "container (`tritonbind doctor` lists the backends)"
    )


def _mentions(cause: str, name: str) -> bool:
    return any(form in cause for form in (f"'{name}'", f"::{name}'", f"ensemble {name} "))


def _with_syntax_error(cause: str) -> str:
    _, is_unparsed, path = cause.partition(_UNPARSED_CONFIG)
    reason = syntax_error(path) if is_unparsed else None
    return f"{cause}: {reason}" if reason else cause
