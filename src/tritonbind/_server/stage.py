"""The repositories that Triton reads in place of the user's.

A model's folder there holds a release: a config and labels of its own, and links to all else. It
changes only when that model is loaded, and we set the times by which Triton tells what is new.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import os
import shutil
import tempfile
import threading
import time
import weakref
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from .. import _native, capi
from . import files
from .files import ModelFiles, is_clutter
from .release import Release, removes_instances, with_stamp
from .temporary import TemporaryFolder

# Triton reloads every version when a file beside them is newer.
_MARKER = ".tritonbind"
_PREFIX = "tritonbind-models-"


@dataclasses.dataclass(eq=False)
class Repository:
    source: Path | None
    """The user's folder. Those with none hold the models that came as bytes, and functions."""
    path: Path
    """What Triton is given: a link to `staged` or, for a native frontend, to `source`."""
    names: Mapping[str, str]
    """By folder, for the models that are not named after theirs."""

    @property
    def staged(self) -> Path:
        return self.path.with_suffix(".staged")

    def model_names(self) -> list[str]:
        return [self.names.get(folder, _spelt(folder)) for folder in self._folders()]

    def location_of(self, name: str) -> Location | None:
        folders = [folder for folder, given in self.names.items() if given == name]
        if not folders and "\\x" in name:
            with contextlib.suppress(OSError):
                folders = [folder for folder in self._folders() if _spelt(folder) == name]
        if not folders and (name in self.names or not is_folder_name(name)):
            return None
        location = Location(self, folders[0] if folders else name)
        return location if self.source is not None and os.path.isdir(location.source) else None

    def mend_links(self, *, adds_missing: bool) -> None:
        """Remove the links to folders that have gone, which would fail Triton's whole index."""
        for each in list(self.staged.iterdir()):
            if not each.exists():
                _native.remove_model_folder(os.fsencode(each))
        if adds_missing and self.source is not None:
            with contextlib.suppress(OSError):
                for folder in set(filter(is_folder_name, self._folders())) - set(
                    os.listdir(self.staged)
                ):
                    (self.staged / folder).symlink_to(self.source / folder)

    def _folders(self) -> list[str]:
        if self.source is None:
            return []
        with os.scandir(self.source) as entries:
            return [
                each.name for each in entries if not is_clutter(each.name) and os.path.isdir(each)
            ]

    def show(self, target: Path) -> None:
        with contextlib.suppress(OSError):
            if self.path.readlink() == target:
                return
        (link := self.path.with_suffix(".new")).symlink_to(target)
        link.replace(self.path)


class Location(NamedTuple):
    """Where one model is. With `model_namespacing`, a name can have several."""

    repository: Repository
    folder: str

    @property
    def source(self) -> Path:
        return Path(self.repository.source or "", self.folder)

    @property
    def staged(self) -> Path:
        return self.repository.staged / self.folder


Releases = dict[Location, Release]


class Stage:
    """Changes to one name must take turns."""

    def __init__(self) -> None:
        self.folder = TemporaryFolder(_PREFIX)
        self.repositories: list[Repository] = []
        self.releases: dict[str, Releases] = {}
        self._stamps: dict[Location, int] = {}
        self._forced: dict[Location, int] = {}
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._loads = 0
        self.is_exposed = False
        self.prefers_links = False
        """Link to each folder that needs no cleaning: NVIDIA's backend lets models write there."""
        self.uploads = self.add_repository(None)

    def add_repository(
        self, source: Path | None, names: Mapping[str, str] | None = None
    ) -> Repository:
        repository = Repository(source, self.folder.path / str(next(self._numbers)), names or {})
        with self._lock:
            self.repositories = [*self.repositories, repository]
        self.renew()
        return repository

    def remove_repository(self, repository: Repository) -> None:
        """What is staged in it stays, for the models that are still loaded."""
        with self._lock, self.folder.in_use():
            self.repositories = [each for each in self.repositories if each is not repository]
            if not any(repository.staged.glob("*")):
                shutil.rmtree(repository.staged, ignore_errors=True)
                repository.path.unlink(missing_ok=True)

    def renew(self) -> None:
        """Make sure that Triton finds each repository, even after a cleaner of temporary files."""
        with self._lock, self.folder.in_use():
            for repository in self.repositories:
                repository.staged.mkdir(exist_ok=True)
                if self.is_exposed or self.prefers_links:
                    repository.mend_links(adds_missing=self.is_exposed and self._loads > 0)
                is_exposed = self.is_exposed and not self._loads
                repository.show((is_exposed and repository.source) or repository.staged)

    def expose(self) -> None:
        """Let Triton see the user's folders, for the loads that pass us by.

        Those are a native frontend's, and those of a model in NVIDIA's Python backend.
        """
        self.is_exposed = True
        self.renew()

    @contextlib.contextmanager
    def loading(self) -> Iterator[None]:
        """Meanwhile Triton sees what is staged, even if the stage is exposed."""
        with self._lock:
            self._loads += 1
        try:
            self.renew()
            yield
        finally:
            with self._lock:
                self._loads -= 1
            if self.is_exposed:
                self.renew()

    def model_names(self, *, must_exist: bool) -> list[str]:
        """Those that have a folder in a repository of the user's."""
        names = []
        for repository in self.repositories:
            try:
                names += repository.model_names()
            except OSError as error:
                if must_exist:
                    raise capi.InternalError(
                        f"cannot read the repository {repository.source}: {error.strerror}"
                    ) from None
        return sorted(set(names))

    def is_uploaded(self, name: str) -> bool:
        folders = (release.files.folder for release in self.releases.get(name, {}).values())
        return any(folder.is_relative_to(self.folder.path) for folder in folders)

    def is_anothers(self, text: str) -> bool:
        """Whether a message of Triton's is about the stage of another server."""
        return f"/{_PREFIX}" in text and str(self.folder.path) not in text

    def locations_of(self, name: str) -> list[Location]:
        return [location for each in self.repositories if (location := each.location_of(name))]

    def upload(self, name: str, contents: Mapping[str, bytes]) -> dict[Location, ModelFiles]:
        """Write the files of a load. They are removed when nothing refers to them."""
        if not is_folder_name(name):
            raise capi.InvalidArgumentError(f"{name!r} cannot be the name of a model")
        parent = tempfile.mkdtemp(prefix="files-", dir=self.folder.path)
        try:
            for relative, content in contents.items():
                (path := Path(parent, name, relative)).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
        except OSError as error:
            shutil.rmtree(parent, ignore_errors=True)
            if isinstance(error, FileExistsError | IsADirectoryError | NotADirectoryError):
                raise capi.InvalidArgumentError(
                    f"the file {relative!r} and another disagree on what is a folder"
                ) from None
            raise
        written = ModelFiles(Path(parent, name))
        weakref.finalize(written, _remove_upload, parent, os.getpid()).atexit = False
        return {[*self.locations_of(name), Location(self.uploads, name)][0]: written}

    def put(self, name: str, releases: Releases, *, must_be_read: bool = False) -> None:
        """Let Triton see these, and no other folder of that name."""
        previous = self.releases.get(name, {})
        for location in previous.keys() - releases.keys():
            _native.remove_model_folder(os.fsencode(location.staged))
            self._stamps.pop(location, None)
            self._forced.pop(location, None)
        if releases:
            self.releases[name] = releases
        else:
            self.releases.pop(name, None)
        for location, release in releases.items():
            with self._lock, self.folder.in_use():
                if self.prefers_links and not release.steps and release.is_clean():
                    self._link(location, release, previous.get(location))
                else:
                    self._write(location, release, previous.get(location), must_be_read)
            files.staged[os.path.realpath(location.staged)] = release.files

    def config_parameter(self, location: Location, release: Release) -> str | None:
        """The config to load it with. Where no time would make Triton reload, the config does."""
        if location in self._forced or release.hides_changes:
            return with_stamp(release, self._forced.get(location, 0))
        return release.override

    def in_users_terms(self, text: str) -> str:
        """A message of Triton's, with the folders that its reader knows."""
        for repository in self.repositories:
            # A function's config keeps its path, since it is read again to explain a mistake.
            if repository.source or repository is self.uploads:
                source = f"{repository.source}/" if repository.source else ""
                text = text.replace(f"{repository.path}/", source)
        return text

    def _link(self, location: Location, new: Release, old: Release | None) -> None:
        was_linked = location.staged.is_symlink()
        if not (was_linked and location.staged.readlink() == new.files.folder):
            _native.remove_model_folder(os.fsencode(location.staged))
            location.staged.symlink_to(new.files.folder)
        if old is not None:
            is_seen = was_linked and old.files.is_plainly_older(new.files) and not new.hides_changes
            if (
                _ends_override(old, new)
                or removes_instances(old, new)
                or (not is_seen and old.files.differs_from(new.files))
            ):
                self._forced[location] = time.time_ns()

    def _write(
        self, location: Location, new: Release, old: Release | None, must_be_read: bool
    ) -> None:
        folder, marker = location.staged, location.staged / _MARKER
        is_outdated = (
            old is None
            or not marker.exists()
            or old.files.outdates_versions(new.files)
            or removes_instances(old, new)
        )
        entries, contents = new.entries, {_MARKER: b"", **new.contents}
        if new.steps:
            # Triton reads an ensemble again whenever a step changes, when its folder may be gone.
            versions = (name for name in entries if files.is_version(name))
            entries, contents = [], contents | {f"{name}/{_MARKER}": b"" for name in versions}
        has_changed = _mirror(new.files.folder, folder, entries, contents)
        # Triton looks only for a time that is later than every one that it has seen.
        seen = (each.files.newest for each in (old, new) if each)
        stamp = self._stamps[location] = (
            max(time.time_ns(), *seen, self._stamps.get(location, 0)) + 1
        )
        if is_outdated:
            os.utime(marker, ns=(stamp, stamp))
            if new.hides_changes:
                self._forced[location] = stamp
        if is_outdated or has_changed or must_be_read or (old and _ends_override(old, new)):
            os.utime(folder, ns=(stamp, stamp))


def _ends_override(old: Release, new: Release) -> bool:
    return old.override is not None and new.override is None


def is_folder_name(name: str) -> bool:
    is_plain = name not in ("", ".", "..") and "/" not in name and "\0" not in name
    return is_plain and _is_text(name) and len(name.encode()) <= 255


def _is_text(name: str) -> bool:
    return name.encode(errors="replace").decode() == name


def _spelt(folder: str) -> str:
    """A name that is not UTF-8 can be no model's, but has to be shown in its error."""
    return os.fsencode(folder).decode(errors="backslashreplace") if not _is_text(folder) else folder


def _remove_upload(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _mirror(
    source: Path, target: Path, entries: Collection[str], contents: Mapping[str, bytes]
) -> bool:
    """Fill `target` with `contents`, and with links for the rest. True if that changed anything.

    What is right already is not touched, since Triton would take it for new.
    """
    inner: dict[str, dict[str, bytes]] = {}
    for path, content in contents.items():
        top, is_deeper, rest = path.partition("/")
        if is_deeper:
            inner.setdefault(top, {})[rest] = content
    links = {name for name in entries if name not in contents and name not in inner}
    # Through a link, the user's own files would be removed below.
    if has_changed := target.is_symlink():
        _native.remove_model_folder(os.fsencode(target))
    if target.is_symlink() or not target.is_dir():
        target.mkdir()
    for each in list(target.iterdir()):
        if each.is_symlink():
            is_right = each.name in links and each.readlink() == source / each.name
        elif each.is_dir():
            is_right = each.name in inner
        else:
            is_right = each.name in contents and each.read_bytes() == contents[each.name]
        if not is_right:
            _native.remove_model_folder(os.fsencode(each))
            has_changed = True
    for name in {*links, *(path for path in contents if "/" not in path)}:
        if not os.path.lexists(missing := target / name):
            has_changed = True
            if name in links:
                missing.symlink_to(source / name)
            else:
                missing.write_bytes(contents[name])
    for name, deeper in inner.items():
        siblings = os.listdir(source / name) if os.path.isdir(source / name) else []
        has_changed |= _mirror(source / name, target / name, siblings, deeper)
    return has_changed
