"""What Triton gets to see of a model: its files, checked, with a clean config and clean labels."""

from __future__ import annotations

import collections
import dataclasses
import json
import os
import re
from pathlib import Path
from typing import Any

from .. import capi
from ..config._forms import as_dict, parse_pbtxt, to_pbtxt
from ..config._text import read_config, read_labels
from . import frameworks
from .files import ModelFiles, is_clutter, is_version

CONFIG = "config.pbtxt"
# Most configs have none of these, and are spared the import of protobuf.
_OF_INTEREST = re.compile(
    r"label_filename|ensemble_scheduling|repository_agents|runtime\b|\.\.|torch_aoti|default_model"
)
# Triton takes the folder `2.bak` for version 2.
_READ_AS_NUMBER = re.compile(r"\s*[-+]?[0-9]")
_OWN_FOLDER = "$$TRITON_MODEL_DIRECTORY"


@dataclasses.dataclass(frozen=True)
class Target:
    """The server that a config is adapted to."""

    cpu_only: bool
    own_backends: set[str]


@dataclasses.dataclass
class Release:
    """One state of a model's folder."""

    files: ModelFiles
    entries: list[str]
    """Those of the folder that Triton may see."""
    contents: dict[str, bytes] = dataclasses.field(default_factory=dict)
    """The files that it reads in place of the folder's, by relative path."""
    steps: list[str] = dataclasses.field(default_factory=list)
    override: str | None = None
    """The config that came with the load, as JSON."""
    config_path: str = CONFIG

    @property
    def hides_changes(self) -> bool:
        """Triton sees no change, ever, in a folder with both `config.pbtxt` and `config`."""
        return sum(map(self.config_path.startswith, {*self.entries, *self.contents})) > 1

    def is_clean(self) -> bool:
        """Whether Triton could read the folder itself. It copes with any line end in a config."""
        folder = self.files.folder
        if set(os.listdir(folder)) - {*self.entries, "__pycache__"}:
            return False
        for name, content in self.contents.items():
            saved = (folder / name).read_bytes() if (folder / name).exists() else b""
            if content != (saved.replace(b"\r\n", b"\n") if name == self.config_path else saved):
                return False
        return True


def read_release(
    files: ModelFiles, override: str | None, config_name: str | None, target: Target
) -> Release:
    """Raises for what Triton would misread or crash on. All else is left for it to judge."""
    try:
        release = Release(files, _entries(files.folder))
        if override is None:
            _read_config(release, config_name, target)
        else:
            _read_override(release, override, target)
    except OSError as error:
        raise capi.InvalidArgumentError(f"cannot read {error.filename}: {error.strerror}") from None
    return release


def removes_instances(old: Release, new: Release) -> bool:
    """Whether Triton would take instances from the running model. It can crash if one is at work.

    A sequence model's instances are idle by then, and to replace it would break its sequences.
    """
    texts = [each.override or each.contents.get(each.config_path) for each in (old, new)]
    if texts[0] == texts[1]:
        return False
    before, after = _parsed(old), _parsed(new)
    if before is None or after is None or "sequence_batching" in after:
        return False
    if before.get("instance_group") == after.get("instance_group"):
        return False
    # A count that is left out is 1 or 2.
    return bool(_instances(before, uncounted=2) - _instances(after, uncounted=1))


def with_stamp(release: Release, stamp: int) -> str | None:
    """A config to load a release with, so that Triton sees a change whenever the stamp has one.

    Backends merely look their GPU up in this table, so a further entry does no harm.
    """
    if (config := _parsed(release)) is None:
        return release.override
    config.setdefault("cc_model_filenames", {})["tritonbind_stamp"] = str(stamp)
    return json.dumps(config)


def _parsed(release: Release) -> dict[str, Any] | None:
    try:
        if release.override is not None:
            return as_dict(release.override)
        text = release.contents.get(release.config_path, b"").decode(errors="replace")
        return parse_pbtxt(text, release.files.folder, is_strict=True)
    except capi.InvalidArgumentError:
        return None


def _instances(config: dict[str, Any], *, uncounted: int) -> collections.Counter[str]:
    counts: collections.Counter[str] = collections.Counter()
    for group in config.get("instance_group") or [{}]:
        kind = {key: value for key, value in group.items() if key not in ("name", "count")}
        counts[json.dumps(kind, sort_keys=True)] += group.get("count") or uncounted
    return counts


def _entries(folder: Path) -> list[str]:
    entries = []
    for name in os.listdir(folder):
        if not os.path.isdir(folder / name):
            entries += [name] if os.path.exists(folder / name) else []
        elif is_version(name) and int(name) >= 2**63:
            raise capi.InvalidArgumentError(f"the version of {folder / name} is above {2**63 - 1}")
        elif is_version(name) or not (is_clutter(name) or _READ_AS_NUMBER.match(name)):
            entries.append(name)
    return entries


def _read_config(release: Release, config_name: str | None, target: Target) -> None:
    folder = release.files.folder
    if config_name and (path := folder / "configs" / f"{config_name}.pbtxt").exists():
        release.config_path = f"configs/{config_name}.pbtxt"
    elif spellings := [name for name in release.entries if name.lower() == CONFIG]:
        path = folder / max(spellings)
    else:
        config: dict[str, Any] = {}
        if frameworks.name_backend(config, folder, target.own_backends):
            release.contents[CONFIG] = to_pbtxt(config).encode()
        return
    text = read_config(path)
    if target.cpu_only or _OF_INTEREST.search(text) or frameworks.model_file(folder):
        try:
            config = parse_pbtxt(text, path)
        except capi.InvalidArgumentError:
            if "repository_agents" in text:
                raise
            config = {}  # Triton will refuse it too.
        agents = config.get("model_repository_agents")
        if agents is not None and not agents.get("agents"):
            raise capi.InvalidArgumentError(
                f"{path}: model_repository_agents names no agent, on which Triton would crash; "
                "remove the block"
            )
        if _adapt(release, config, target):
            # A field that we do not know must not be dropped in silence.
            parse_pbtxt(text, path, is_strict=True)
            text = to_pbtxt(config)
    release.contents[release.config_path] = text.encode(errors="surrogateescape")


def _read_override(release: Release, override: str, target: Target) -> None:
    release.override = override
    try:
        config = as_dict(override)
    except capi.InvalidArgumentError:
        return  # Triton will refuse it too.
    if _adapt(release, config, target):
        release.override = json.dumps(config)


def _adapt(release: Release, config: dict[str, Any], target: Target) -> bool:
    """Take in the files that the config names. True if the config itself had to be changed."""
    folder, before = release.files.folder, json.dumps(config)
    steps = config.get("ensemble_scheduling", {}).get("step", ())
    release.steps = [step.get("model_name", "") for step in steps]
    for number, output in enumerate(config.get("output", ())):
        name = output.get("label_filename", "").lstrip("/")
        if os.path.isfile(source := folder / name):
            if ".." in Path(name).parts:
                name = output["label_filename"] = f".labels-{number}"
            release.contents[str(Path(name))] = read_labels(source).encode()
    # Triton refuses a library that is a link out of the model's folder.
    if (runtime := config.get("runtime", "")).endswith(".so") and runtime in release.entries:
        release.contents[runtime] = (folder / runtime).read_bytes()
    # Triton resolves `..` by text, from the folder that it sees.
    environment = config.get("parameters", {}).get("EXECUTION_ENV_PATH", {})
    if ".." in (given := environment.get("string_value", "")):
        environment["string_value"] = given.replace(_OWN_FOLDER, str(folder))
    frameworks.name_backend(config, folder, target.own_backends)
    if target.cpu_only and not steps:
        _move_to_cpu(config)
    return json.dumps(config) != before


def _move_to_cpu(config: dict[str, Any]) -> None:
    for group in config.get("instance_group", ()):
        if group.get("kind") != "KIND_CPU":
            group["kind"] = "KIND_CPU"
            for key in ("gpus", "secondary_devices", "profile"):
                group.pop(key, None)
    optimization = config.get("optimization", {})
    optimization.pop("cuda", None)
    optimization.get("execution_accelerators", {}).pop("gpu_execution_accelerator", None)
