"""Which files make up a model, and what counts as a change to them.

Loads, polls, `--reload` and the restart of a worker all go by this one rule.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
import re
import stat
import time
import weakref
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

# What version control, notebooks, editors, file systems, Kubernetes and we leave beside models.
_CLUTTER = re.compile(
    r"\..*|.*~|#.*#|__pycache__|__MACOSX|lost\+found|@eaDir|\$RECYCLE\.BIN"
    r"|System Volume Information|tritonbind-(models|weights)-\w{8}",
    re.DOTALL,
)
_LOG = re.compile(r"logs?(\.(txt|csv|jsonl))?|.*\.log([.-][\d._-]+(\.gz)?)?|nohup\.out", re.I)
_VERSION = re.compile(r"0|[1-9][0-9]*")
_CONFIG = re.compile(r"config\.pbtxt|configs/[^/]*\.pbtxt", re.I)
_NEVER_OUTPUT = (".py", ".pbtxt")
_FILE_CLOCK = 5  # CLOCK_REALTIME_COARSE

staged: weakref.WeakValueDictionary[str, ModelFiles] = weakref.WeakValueDictionary()
"""By the real path of the folder that Triton reads in their place."""


def is_clutter(name: str) -> bool:
    return _CLUTTER.fullmatch(name) is not None


def is_version(name: str) -> bool:
    return _VERSION.fullmatch(name) is not None


def files_at(directory: str) -> ModelFiles:
    """The files that stand behind the folder from which Triton is loading a model."""
    return staged.get(os.path.realpath(directory)) or ModelFiles(Path(directory))


class State(NamedTuple):
    """Any difference is a change, whichever way the times go."""

    inode: int
    size: int
    modified: int
    changed: int


_FOLDER = State(0, 0, 0, 0)


@dataclasses.dataclass
class Outputs:
    """The files that a model was seen to write into its own folder, over all of its loads."""

    written: dict[str, State] = dataclasses.field(default_factory=dict)
    growing: set[str] = dataclasses.field(default_factory=set)
    suspects: dict[str, object] = dataclasses.field(default_factory=dict)
    """What changed as the model's code ran, with the load in which it first did."""

    def include(self, path: str, state: State | None) -> bool:
        known = self.written.get(path)
        has_grown = path in self.growing and _has_grown(known, state)
        return known is not None and (known == state or has_grown)


class ModelFiles:
    """A model's folder at one moment. Links are followed, and no content is read."""

    def __init__(self, folder: Path, outputs: Outputs | None = None) -> None:
        self.folder = Path(os.path.realpath(folder))
        self.outputs = outputs or Outputs()
        self.states = _scan(self.folder)
        self._load = object()

    @functools.cached_property
    def newest(self) -> int:
        """The latest of the files' times, in nanoseconds."""
        return max((max(each.modified, each.changed) for each in self.states.values()), default=0)

    def differs_from(self, later: ModelFiles) -> bool:
        """Whether the model has to be loaded again."""
        return self.folder != later.folder or bool(self._differences(later.states))

    def outdates_versions(self, later: ModelFiles) -> bool:
        """Whether more has changed than the config and the set of versions."""
        versions = self.states.keys() & later.states.keys()
        paths = self._differences(later.states)
        return self.folder != later.folder or any(_concerns(path, versions) for path in paths)

    def is_plainly_older(self, later: ModelFiles) -> bool:
        """Whether the files' dates alone tell every change."""
        changed = (later.states.get(path, _FOLDER) for path in self._differences(later.states))
        are_newer = (state == _FOLDER or state.changed > self.newest for state in changed)
        return self.folder == later.folder and self.newest < time.time_ns() and all(are_newer)

    def changes(self, version: int) -> list[str]:
        """The files of this version, or of all versions, that are no longer as they were."""
        paths = self._differences(_scan(self.folder)) & self.states.keys()
        return sorted(path for path in paths if _concerns(path, {str(version)}))

    @contextlib.contextmanager
    def model_writes(self) -> Iterator[None]:
        """Run a model's `initialize` or `finalize`, and learn which files are its own output.

        Nothing tells who wrote a file, and to miss a rollout is worse than to load once more. So a
        file that was there, and is not merely added to, must change in two loads.
        """
        before, has_succeeded = _scan(self.folder), False
        try:
            yield
            has_succeeded = True
        finally:
            outputs, versions = self.outputs, before.keys()
            has_history = any(load is not self._load for load in list(outputs.suspects.values()))
            for path, state in _scan(self.folder).items():
                old = before.get(path)
                if state == old or path.endswith(_NEVER_OUTPUT) or not _concerns(path, versions):
                    continue
                is_repeated = outputs.suspects.setdefault(path, self._load) is not self._load
                if has_succeeded and (old is None or _has_grown(old, state)):
                    outputs.growing.add(path)
                # A load may fail for the very reason that a file is still being copied.
                if path in outputs.growing or is_repeated or (old is None and has_history):
                    outputs.written[path] = state

    def _differences(self, later: dict[str, State]) -> set[str]:
        paths = {path for path, _ in self.states.items() ^ later.items()}
        return {path for path in paths if not self.outputs.include(path, later.get(path))}


def _has_grown(old: State | None, new: State | None) -> bool:
    return old is not None and new is not None and old.inode == new.inode and old.size < new.size


def _concerns(path: str, versions: Collection[str]) -> bool:
    top = path.partition("/")[0]
    return top in versions if is_version(top) else not _CONFIG.fullmatch(path)


def _scan(folder: Path) -> dict[str, State]:
    """Any later write shows in a later scan, even one of the same size in the same moment."""
    states = dict(_walk(str(folder), "", set()))
    tick = time.clock_getres(_FILE_CLOCK)
    newest = max((state.changed for state in states.values()), default=0)
    if 0 <= time.time() - newest / 1e9 < 2 * tick:
        time.sleep(2 * tick)
    return states


def _walk(folder: str, prefix: str, above: set[tuple[int, int]]) -> Iterator[tuple[str, State]]:
    try:
        status, names = os.stat(folder), os.listdir(folder)
    except OSError:
        return
    if (identity := (status.st_dev, status.st_ino)) in above:
        return
    for name in names:
        if is_clutter(name) or _LOG.fullmatch(name):
            continue
        try:
            status = os.stat(path := os.path.join(folder, name))
        except OSError:  # A link to nothing, or a file that has just gone.
            continue
        if stat.S_ISDIR(status.st_mode):
            if not prefix and is_version(name):
                yield name, _FOLDER
            yield from _walk(path, f"{prefix}{name}/", above | {identity})
        else:
            times = status.st_mtime_ns, status.st_ctime_ns
            yield prefix + name, State(status.st_ino, status.st_size, *times)
