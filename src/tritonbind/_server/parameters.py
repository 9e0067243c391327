"""The config and files that come with a load."""

import json
import os
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

from .. import capi
from .._arguments import items_of, to_json
from ..config import ModelConfig
from ..config._forms import to_load_json
from .options import StrPath

LoadParameters: TypeAlias = Mapping[str, str | int | float | bool | bytes]
ModelFiles: TypeAlias = Mapping[str, bytes | bytearray | memoryview | StrPath]

_MAX_NAME_BYTES = 255
_MAX_PATH_BYTES = 2048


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
