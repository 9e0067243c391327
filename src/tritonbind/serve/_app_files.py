"""The Python files of `tritonbind serve app.py`: imports them, and serves their models."""

import contextlib
import gc
import importlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from types import ModuleType

import prometheus_client
from prometheus_client.metrics import MetricWrapperBase

from _tritonbind_model.source import UncachedLoader, run_module

from .. import Server, TritonError
from .._server.functions.declared import declaration_of
from ..backend import _host  # noqa: F401 (turns ONNX Runtime's telemetry off, before a file imports it)
from ..config._forms import from_pbtxt

Stamps = dict[Path, tuple[int, int] | None]


class BrokenApp(ValueError):
    """The files cannot be served. The text is for their author, and may have a traceback."""


class AppFiles:
    def __init__(self, paths: Sequence[str]) -> None:
        self._files = list(dict.fromkeys(Path(each).absolute() for each in paths))
        self._folders = list(dict.fromkeys(file.parent for file in self._files))
        self.models: dict[str, Callable[..., object]] = {}
        self.served: set[str] = set()
        self._others = set(sys.modules)
        self._other_series = _all_series()
        self._stamps: Stamps = {}
        self._is_broken = False
        for file in self._files:
            if not file.is_file():
                raise BrokenApp(f"there is no file {str(file)!r}")
            if (name := _module_name(file)) in sys.modules:
                raise BrokenApp(f"{file.name} would replace the module {name!r}: rename it")
        sys.path[:0] = map(str, self._folders)

    def load(self) -> None:
        """Import the files and their own modules afresh. If that fails, the earlier ones stay."""
        self._stamps = self.stamps()
        earlier, series = self._take_out()
        try:
            self.models = _models_in([*map(_import, self._files)])
            self._is_broken = False
        except BrokenApp as error:
            self._is_broken = True
            self._stamps = _stamps(self._own_files_in(error)) | self.stamps() | self._stamps
            self._take_out()
            sys.modules.update(earlier)
            for each in series:
                prometheus_client.REGISTRY.register(each)
            raise
        self._stamps = self.stamps() | self._stamps

    def add_to(
        self, server: Server, ensembles: Sequence[str] = ()
    ) -> Iterator[tuple[str, TritonError | None]]:
        """Replace the models that were served, and tell what came of each."""
        # Those with examples go last, since an example may call another model.
        names = sorted(self.models, key=lambda k: bool(declaration_of(self.models[k]).examples))
        for name in (*names, *ensembles):
            try:
                server.add_model(self.models[name]) if name in self.models else server.load(name)
            except TritonError as error:
                yield name, error
            else:
                self.served |= {name} & self.models.keys()
                yield name, None
        for name in self.served - self.models.keys():
            server.unload(name)
            self.served.remove(name)
            yield name, None

    def changes(self) -> Stamps:
        """The files that are not as they were imported."""
        now = self.stamps()
        if not self._is_broken:
            self._stamps = now | self._stamps  # A function may import a module when it is called.
        return {file: stamp for file, stamp in now.items() if stamp != self._stamps.get(file)}

    def stamps(self) -> Stamps:
        files = {*self._files, *self._stamps, *self._own_modules().values()}
        if self._is_broken:  # The cure may be a new file.
            files.update(file for folder in self._folders for file in folder.glob("*.py"))
        return _stamps(files)

    def _own_modules(self) -> dict[str, Path]:
        """Those that Python found beside the files, and so none of an environment there."""
        own = {}
        for name, module in sys.modules.copy().items():
            if name not in self._others and type(module) is ModuleType:
                file, top = str(vars(module).get("__file__")), name.partition(".")[0]
                starts = tuple(f"{each}/{top}{end}" for each in self._folders for end in "./")
                if file.endswith(".py") and file.startswith(starts):
                    own[name] = Path(file)
        return own

    def _own_files_in(self, error: BaseException) -> list[Path]:
        cause = error.__context__ or error
        names = [frame.filename for frame in traceback.extract_tb(cause.__traceback__)]
        files = map(Path, [*names, getattr(cause, "filename", None) or ""])
        return [file for file in files if not set(file.parents).isdisjoint(self._folders)]

    def _take_out(self) -> tuple[dict[str, ModuleType], list[MetricWrapperBase]]:
        """Forget the modules, and the series that they would register a second time."""
        for file in self._stamps:  # Bytecode misses an edit within the same second.
            with contextlib.suppress(OSError):
                os.unlink(importlib.util.cache_from_source(str(file)))
        importlib.invalidate_caches()
        series = []
        for each in _all_series() - self._other_series:
            with contextlib.suppress(KeyError):
                prometheus_client.REGISTRY.unregister(each)
                series.append(each)
        return {name: sys.modules.pop(name) for name in self._own_modules()}, series


def split_off_ensembles(
    repositories: Sequence[str], wanted: Collection[str], steps: Collection[str]
) -> tuple[list[str], list[str]]:
    """Of the wanted models: those that can load first, and the ensembles that need `steps`."""
    uses: dict[str, set[str]] = {}
    for folder in (each for path in repositories for each in Path(path).glob("[!.]*/")):
        if folder.is_dir():
            uses[folder.name] = set()
            # A config that is missing or broken is for the load to judge.
            with contextlib.suppress(OSError, TritonError):
                scheduling = from_pbtxt(folder / "config.pbtxt").get("ensemble_scheduling", {})
                uses[folder.name] = {step.get("model_name") for step in scheduling.get("step", ())}
    late = set(steps)
    while more := {name for name in uses.keys() - late if uses[name] & late}:
        late |= more
    names = [*uses] if "*" in wanted else wanted
    return [k for k in names if k not in late or k in steps], [
        k for k in names if k in late - {*steps}
    ]


def _module_name(file: Path) -> str:
    return file.stem.replace(".", "_")


def _import(file: Path) -> ModuleType:
    try:
        # An earlier file may have imported it.
        name = _module_name(file)
        if vars(module := sys.modules.get(name, sys)).get("__file__") == str(file):
            return module
        return run_module(UncachedLoader(name, str(file)))
    except (Exception, SystemExit) as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != str(file):
            frames = frames.tb_next
        details = "".join(traceback.format_exception(type(error), error, frames))
        raise BrokenApp(f"cannot import {file.name}:\n{details.rstrip()}") from error


def _models_in(modules: list[ModuleType]) -> dict[str, Callable[..., object]]:
    models: dict[str, Callable[..., object]] = {}
    for module in modules:
        found = [value for value in vars(module).values() if declaration_of(value)]
        if not found:
            raise BrokenApp(f"{module.__file__} has no function or class with @tritonbind.model")
        for value in found:
            if models.setdefault(name := declaration_of(value).name, value) is not value:
                raise BrokenApp(f"two models are named {name!r}")
    return models


def _stamps(files: Collection[Path]) -> Stamps:
    stamps: Stamps = dict.fromkeys(files)
    for file in files:
        with contextlib.suppress(OSError):
            status = file.stat()
            stamps[file] = status.st_mtime_ns, status.st_size
    return stamps


def _all_series() -> set[MetricWrapperBase]:
    """A registry does not list its collectors."""
    return {each for each in gc.get_objects() if MetricWrapperBase in type(each).__mro__}
