"""Starts a server and loads models, and finds the cause when that fails.

Triton's errors say little more than that something failed. The causes are in its log.
"""

import json
import os
import threading
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

from .. import capi
from .._arguments import items_of, to_json
from .._logging.records import Record
from .._logging.router import router
from ..config import ModelConfig, ModelIndexEntry
from ..config._forms import syntax_error, to_load_json
from .options import Options, StrPath, startup_model_names

LoadParameters: TypeAlias = Mapping[str, str | int | float | bool | bytes]
ModelFiles: TypeAlias = Mapping[str, bytes | bytearray | memoryview | StrPath]

_ERRORS_BY_PREFIX = {
    "Unknown": capi.UnknownError,
    "Internal": capi.InternalError,
    "Not found": capi.NotFoundError,
    "Invalid argument": capi.InvalidArgumentError,
    "Unavailable": capi.UnavailableError,
    "Unsupported": capi.UnsupportedError,
    "Already exists": capi.AlreadyExistsError,
}
_UNPARSED_CONFIG = "failed to read text proto from "
_MAX_CONFIGS_PARSED_AGAIN = 3
_MAX_NAME_BYTES = 255
_MAX_PATH_BYTES = 2048
_MODEL_MANAGER_FILES = ("model_repository_manager.cc", "model_lifecycle.cc")
# The log does not say which server a verdict is about.
_one_start = threading.Lock()


def model_index(core: capi.Server, only_ready: bool = False) -> list[ModelIndexEntry]:
    """Triton's list of models, each with a name and perhaps a version, a state and a reason."""
    flags = capi.ModelIndexFlag.READY if only_ready else 0
    index: list[ModelIndexEntry] = json.loads(core.model_index(flags).serialize_to_json())
    return index


def start(c_options: capi.ServerOptions, options: Options) -> capi.Server:
    """Start a server with Triton's own `exit_on_error` off, and stop it again if it failed."""
    with _one_start, router.capture_errors() as errors:
        core = capi.Server(c_options)
    # What ServerNew would have returned is the last error that it logs itself.
    verdicts = [record.message for record in errors if record.filename == "tritonserver.cc"]
    is_live = core.is_live()
    if is_live and not (verdicts and options.exit_on_error):
        return core
    with core:
        verdict = verdicts[-1] if verdicts else "Internal: no cause was logged"
        prefix, _, summary = verdict.partition(": ")
        causes = _start_causes(core, errors, options) if is_live else []
    error_type = _ERRORS_BY_PREFIX.get(prefix, capi.InternalError)
    raise error_type(_explained(f"the server failed to start: {summary}", causes))


def load(core: capi.Server, name: str, parameters: dict[str, Any]) -> None:
    """Load a model, or raise an error that says why it cannot be loaded."""
    with router.capture_errors() as errors:
        try:
            if parameters:
                values = [capi.Parameter(key, value) for key, value in parameters.items()]
                core.load_model_with_parameters(name, values)
            else:
                core.load_model(name)
            return
        except capi.TritonError as error:
            error_type, summary = type(error), str(error)
    if f"'{name}'" not in summary:
        summary = f"failed to load {name!r}: {summary}"
    raise error_type(_explained(summary, _logged_causes(errors)))


def load_parameters(
    parameters: LoadParameters | None, config: ModelConfig | str | None, files: ModelFiles | None
) -> dict[str, Any]:
    """Merge the three ways to give a load its parameters."""
    merged = dict(items_of({} if parameters is None else parameters))
    extra: list[tuple[str, object]] = [] if config is None else [("config", config)]
    for name, source in items_of({} if files is None else files):
        is_path = isinstance(source, str | os.PathLike)
        extra.append((f"file:{os.fspath(name)}", Path(source).read_bytes() if is_path else source))
    for key, value in extra:
        if key in merged:
            raise capi.InvalidArgumentError(f"the load parameter {key!r} was given twice")
        merged[key] = value
    if isinstance(merged.get("config"), Mapping | str):
        merged["config"] = to_load_json(merged["config"])
    contents = {key: value for key, value in merged.items() if str(key).startswith("file:")}
    for key, content in contents.items():
        _check_file(key.removeprefix("file:"), content)
    if contents and isinstance(merged.get("config"), str):
        merged["config"] = _with_digest(merged["config"], contents)
    return merged


def _check_file(name: str, content: object) -> None:
    # For some of these names the core throws a C++ exception in the middle of the load.
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.name:
        raise capi.InvalidArgumentError(
            f"a model's file needs a name inside its folder, such as '1/model.py', not {name!r}"
        )
    lengths = [len(os.fsencode(part)) + 1 for part in path.parts]
    if max(lengths) > _MAX_NAME_BYTES + 1 or sum(lengths) > _MAX_PATH_BYTES:
        raise capi.InvalidArgumentError(f"the file name {name[:40]!r}... is too long")
    version = path.parts[0]
    if version.isascii() and version.isdigit() and int(version) >= 2**63:
        raise capi.InvalidArgumentError(f"the version of the file {name!r} is too large")
    if not isinstance(content, bytes | bytearray | memoryview):
        raise TypeError(f"the file {name!r} must be bytes, not {type(content).__name__}")


def _with_digest(config_json: str, contents: Mapping[str, bytes]) -> str:
    """Make the config differ whenever the files do.

    Files that come with a load have no modification time, so Triton reloads only for a changed
    config. Backends merely look their GPU up in this table, so a further entry does no harm.
    """
    import hashlib

    try:
        config = json.loads(config_json)
        table = "ccModelFilenames" if "ccModelFilenames" in config else "cc_model_filenames"
        entries = dict(config.get(table) or {})
    except (ValueError, TypeError, AttributeError) as error:
        raise capi.InvalidArgumentError(f"the config is not a model's, in JSON: {error}") from None
    digests = [(key, hashlib.sha256(bytes(contents[key])).hexdigest()) for key in sorted(contents)]
    entries["tritonbind_files_sha256"] = hashlib.sha256(json.dumps(digests).encode()).hexdigest()
    return to_json({**config, table: entries})


def _start_causes(core: capi.Server, errors: list[Record], options: Options) -> list[str]:
    causes = _logged_causes(errors)
    wanted = startup_model_names(options)
    for entry in model_index(core):
        name, reason = entry["name"], entry.get("reason")
        if any(f"'{name}'" in cause or f"ensemble {name} " in cause for cause in causes):
            continue
        if reason:
            causes.append(f"{name!r} version {entry['version']}: {reason}")
        elif "state" not in entry and (name in wanted or wanted == ["*"]):
            # The one failure that Triton neither logs nor lists.
            causes.append(f"{name!r} needs at least one version folder that its policy allows")
    return causes


def _logged_causes(errors: list[Record]) -> list[str]:
    messages = (record.message for record in errors if record.filename in _MODEL_MANAGER_FILES)
    causes = list(dict.fromkeys(messages))
    unparsed = [i for i, cause in enumerate(causes) if _UNPARSED_CONFIG in cause]
    for i in unparsed[:_MAX_CONFIGS_PARSED_AGAIN]:
        if reason := syntax_error(causes[i].partition(_UNPARSED_CONFIG)[2]):
            causes[i] += f": {reason}"
    return causes


def _explained(summary: str, causes: list[str]) -> str:
    # A logged cause begins with the model's name, and its end may be in the summary already.
    news = [cause for cause in causes if cause.split(": ", 1)[-1].strip() not in summary]
    return "\n- ".join([summary.rstrip(), *news])
