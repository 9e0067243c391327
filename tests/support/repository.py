"""Writes model repositories."""

import functools
import json
import time
from pathlib import Path

from tests.models import FILES, MODELS, PYTHON_MODELS

from .paths import built_once

_FILE_CLOCK = 5  # CLOCK_REALTIME_COARSE
_ENUM_FIELDS = {"data_type", "format", "kind", "timeout_action"}
_MAP_FIELDS = {"input_map", "output_map", "parameters", "priority_queue_policy"}


def write_model(repository, name, config, files=None, versions=(1,)):
    """Write one model. `config` is a dictionary or pbtxt; `files` maps relative paths to text."""
    folder = Path(repository, name)
    for version in versions:
        (folder / str(version)).mkdir(parents=True, exist_ok=True)
    text = config if isinstance(config, str) else _pbtxt(config)
    for path, content in {"config.pbtxt": text, **(files or {})}.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content.encode() if isinstance(content, str) else content)
    # Triton finds changes by file times, so the next change must fall in a later tick.
    time.sleep(2 * time.clock_getres(_FILE_CLOCK))
    return folder


def write_repository(repository, *names):
    """Write the named models of tests/models into `repository`, and return its path."""
    configs = MODELS | PYTHON_MODELS
    for name in names:
        write_model(repository, name, configs[name], FILES.get(name))
    return Path(repository)


@functools.cache
def model_repository():
    """A repository of every model but the Python ones. It is shared: do not change it."""
    key = [MODELS, FILES, Path(__file__).read_bytes()]
    return built_once("models", key, lambda folder: write_repository(folder, *MODELS))


def _pbtxt(message):
    lines = []
    for field, value in message.items():
        if field in _MAP_FIELDS:
            value = [{"key": key, "value": item} for key, item in value.items()]
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, dict):
                lines.append(f"{field} {{\n{_pbtxt(item)}}}\n")
            else:
                text = item if field in _ENUM_FIELDS else json.dumps(item, ensure_ascii=False)
                lines.append(f"{field}: {text}\n")
    return "".join(lines)
