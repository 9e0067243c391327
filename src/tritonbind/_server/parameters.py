"""The config and files that come with a load."""

import os
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

from .. import capi
from .._arguments import items_of
from ..config import ModelConfig
from ..config._forms import to_load_json
from .options import StrPath

LoadParameters: TypeAlias = Mapping[str, str | int | float | bool | bytes]
ModelFiles: TypeAlias = Mapping[str, bytes | bytearray | memoryview | StrPath]

_FILE = "file:"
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
    for key, content in merged.items():
        if str(key).startswith(_FILE):
            _check_file(key.removeprefix(_FILE), content)
    return merged


def split_parameters(
    parameters: Mapping[str, Any],
) -> tuple[str | None, dict[str, bytes], dict[str, Any]]:
    """The config, the files by name, and whatever else there is for Triton to judge."""
    others = dict(parameters)
    config = others.pop("config") if isinstance(others.get("config"), str) else None
    keys = [key for key in others if str(key).startswith(_FILE)]
    if keys and config is None:
        raise capi.InvalidArgumentError("with files, the load parameter 'config' must be specified")
    return config, {key.removeprefix(_FILE): others.pop(key) for key in keys}, others


def _check_file(name: str, content: object) -> None:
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
