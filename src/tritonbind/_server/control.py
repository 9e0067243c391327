"""Starts a core and changes its models. Every load of a `Server` passes here."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .. import _native, capi
from .._arguments import naming_option
from .._logging.records import Record
from .._logging.router import router
from ..capi import ModelControlMode
from ..config import ModelIndexEntry
from . import diagnosis, raised
from .catalog import Attempt, Catalog, Plan, serving_names
from .options import (
    Options,
    StrPath,
    control_mode,
    has_nvidias_python,
    repository_paths,
    startup_model_names,
    target_of,
    to_server_options,
)
from .parameters import split_parameters
from .sequences import forgetting_sequences
from .turns import Turns

# The log does not say which server a record is about.
_one_start = threading.Lock()
_by_address: weakref.WeakValueDictionary[int, ModelControl] = weakref.WeakValueDictionary()


def load(
    core: capi.Server, name: str, parameters: Mapping[str, Any], caller: str | None = None
) -> None:
    """Load a model of any server, even one of `capi`, or raise an error that says why not.

    `caller` is the model that asks for it, if one does.
    """
    with raised.as_cause():
        if (control := _by_address.get(_native.address_of(core))) is not None:
            try:
                with control.catalog.stage.folder.in_use():
                    return control.load(core, name, parameters, caller)
            except OSError as failure:
                raise capi.InternalError(f"failed to stage {name!r}: {failure}") from None
        error, logged = _call_load(core, name, parameters)
        if error is not None:
            raise diagnosis.load_error(name, error, diagnosis.logged_causes(logged), [name])


def unload(
    core: capi.Server, name: str, with_dependents: bool = False, caller: str | None = None
) -> None:
    """Begin to unload a model of any server."""
    control = _by_address.get(_native.address_of(core))
    with control.catalog.withdrawing(name, caller) if control else contextlib.nullcontext():
        (core.unload_model_and_dependents if with_dependents else core.unload_model)(name)


def model_index(core: capi.Server) -> list[ModelIndexEntry]:
    """Every model of any server, each with a name and perhaps a version, a state and a reason."""
    control = _by_address.get(_native.address_of(core))
    return control.catalog.index(core) if control else _native.model_index(core)


class ModelControl:
    """One core, with the repositories that are staged for it."""

    core: capi.Server

    def __init__(self, options: Options, *, for_frontend: bool) -> None:
        """Start a core, and stop it again if it failed.

        Whatever the mode, the core is in explicit mode and we make its loads. A native frontend
        would then load too, and so gets a core that is really in the mode that was asked for.
        """
        self.mode = control_mode(options)
        with naming_option("model_repository"):
            paths = [os.fsdecode(path) for path in repository_paths(options)]
        remote = [path for path in paths if _is_remote(path)]
        # Only Triton's own poll sees remote changes, and can unload in one namespace alone.
        needs_own_poll = self.mode == ModelControlMode.POLL and (
            remote or options.model_namespacing
        )
        keeps_mode = for_frontend or needs_own_poll
        self.core_mode = self.mode if keeps_mode else ModelControlMode.EXPLICIT
        self.load_thread_count = options.model_load_thread_count
        self.one_poll = threading.Lock()
        self._one_registration = threading.Lock()
        self._address = 0
        self._is_strict = bool(options.strict_readiness)
        target = target_of(options)
        turns = Turns(patience=options.exit_timeout)
        self.catalog = Catalog(options.model_config_name, target, turns, has_remote=bool(remote))
        self._stage = self.catalog.stage
        try:
            for source in dict.fromkeys(Path(p).absolute() for p in paths if p not in remote):
                self._stage.add_repository(source)
            self._start(options, remote)
        except BaseException:
            self.close()
            raise
        self._address = _native.address_of(self.core)
        _by_address[self._address] = self

    def close(self) -> None:
        """Once the core has stopped. A later one may get its address."""
        if _by_address.get(self._address) is self:
            _by_address.pop(self._address, None)
        self._stage.folder.close()

    def generation(self) -> tuple[capi.Server, int]:
        """It changes whenever a model does."""
        return self.core, self.core._generation

    def is_ready(self) -> bool:
        """Whether every model that should be served can answer."""
        is_ready = self.core.is_ready()
        return is_ready and not (self._is_strict and self.catalog.misses_a_model(self.core))

    def load(
        self,
        core: capi.Server,
        name: str,
        parameters: Mapping[str, Any],
        caller: str | None = None,
        *,
        retries_steps: bool = True,
    ) -> None:
        """Serve the model's files as they now are, and those of its steps.

        `core` is the caller's own handle, which says whether the caller may.
        """
        _native.require_load_allowed(core)
        if self.core_mode != ModelControlMode.EXPLICIT:
            raise capi.UnavailableError("load needs model_control_mode='explicit'")
        config, contents, others = split_parameters(parameters)
        catalog, names = self.catalog, {name}
        catalog.drop_spent(core)
        uploaded = self._stage.upload(name, contents) if contents else None
        # Only the files tell which other models are involved, and they are read in our turn.
        while True:
            with catalog.turns.take(names, caller):
                plan = {name: (own := catalog.read(name, uploaded or catalog.find(name), config))}
                catalog.add_to_plan(plan, own.steps, retries=retries_steps)
                if plan.keys() <= names:
                    with forgetting_sequences(core, plan if catalog.turns.are_exclusive else ()):
                        if own.found:
                            return self._load(core, name, plan, others, is_upload=bool(uploaded))
                        return self._load_unstaged(core, name, parameters)
            names |= plan.keys()

    def register(self, path: StrPath, names: Mapping[str, str]) -> None:
        mapping = [capi.Parameter(folder, name) for folder, name in names.items()]
        if self.mode != ModelControlMode.EXPLICIT or _is_remote(os.fsdecode(path)):
            self.core.register_model_repository(path, mapping)
            self.catalog.has_remote = True
            return
        source = Path(os.fsdecode(path)).absolute()
        if not os.path.isdir(source):
            raise capi.InvalidArgumentError(f"failed to register '{path}', repository not found")
        with self._one_registration:
            if any(each.source == source for each in self._stage.repositories):
                raise capi.AlreadyExistsError(f"the repository '{path}' is already registered")
            repository = self._stage.add_repository(source, names)
            try:
                self.core.register_model_repository(repository.path, mapping)
            except BaseException:
                self._stage.remove_repository(repository)
                raise

    def unregister(self, path: StrPath) -> None:
        source = Path(os.fsdecode(path)).absolute()
        with self._one_registration:
            found = [each for each in self._stage.repositories if each.source == source]
            self.core.unregister_model_repository(found[0].path if found else path)
            for repository in found:
                self._stage.remove_repository(repository)

    def judge(self, plan: Plan, logged: list[Record], *, were_loaded: bool) -> list[str]:
        """Give each attempt its error, after Triton has loaded many. Returns the others' causes."""
        rows = _native.model_index(self.core)
        serving = {row["name"] for row in rows if row.get("state") == "READY"}
        names = {*plan, *(row["name"] for row in rows)}
        causes = diagnosis.by_model(self.catalog.causes(logged), names)
        for name, attempt in plan.items():
            own = causes.pop(name, [])
            has_failed = name not in serving or (were_loaded and own)
            if attempt.error is None and has_failed and (attempt.found or attempt.is_asked_for):
                attempt.error = diagnosis.model_error(name, own)
        others = (each for name, each in causes.items() if name not in self._stage.releases)
        return [cause for each in others for cause in each if self.catalog.has_remote]

    @raised.as_cause()
    def _start(self, options: Options, remote: list[str]) -> None:
        paths: list[StrPath] = [*(each.path for each in self._stage.repositories), *remote]
        c_options = to_server_options(options, self.core_mode, paths)
        self._stage.prefers_links = has_nvidias_python(options)
        wanted, folders = startup_model_names(options), self._stage.model_names(must_exist=True)
        names = folders if "*" in wanted else wanted
        plan: Plan = {}
        self.catalog.add_to_plan(plan, names)
        for name, attempt in plan.items():
            attempt.is_asked_for = name in names
            self._stage.put(name, attempt.releases)
        with _one_start, router.capture_errors() as capture:
            self.core = _native.start_server(
                c_options,
                exit_timeout=options.exit_timeout,
                has_strict_readiness=self._is_strict,
                is_fixed=self.mode != self.core_mode,
            )
        verdict, is_live = diagnosis.start_verdict(capture.errors), self.core.is_live()
        others = self.judge(plan, capture.errors, were_loaded=False) if is_live else []
        errors = [attempt.error for attempt in plan.values() if attempt.error]
        if not is_live or ((verdict or errors) and options.exit_on_error):
            self.core.close()
            verdict = verdict and self._stage.in_users_terms(verdict)
            raise diagnosis.start_error(verdict, [*map(str, errors), *others])
        self.catalog.attempts.update({name: each for name, each in plan.items() if each.found})
        if self._stage.prefers_links and self.mode == ModelControlMode.EXPLICIT:
            self._stage.expose()

    def _load_unstaged(self, core: capi.Server, name: str, parameters: Mapping[str, Any]) -> None:
        """A function, a model in cloud storage, or none at all."""
        if name in self._stage.releases or ("/" in name and not self.catalog.has_remote):
            raise capi.InternalError(f"failed to load {name!r}: no repository has that model")
        self._stage.renew()
        error, logged = _call_load(core, name, parameters)
        if error is not None:
            raise diagnosis.load_error(name, error, self.catalog.causes(logged), [name])

    def _load(
        self, core: capi.Server, name: str, plan: Plan, others: dict[str, Any], *, is_upload: bool
    ) -> None:
        own, attempts = plan[name], self.catalog.attempts
        own.is_asked_for = True
        news = {k: each for k, each in plan.items() if each.found and each is not attempts.get(k)}
        previous = {each: self._stage.releases.get(each, {}) for each in news}
        if refused := [attempt.error for attempt in plan.values() if attempt.error]:
            own.error = own.error or diagnosis.step_error(name, refused[0])
            news = {each: attempt for each, attempt in news.items() if attempt.error}
        else:
            self._stage_and_load(core, name, plan, news, others)
        if failed := {each for each, attempt in news.items() if attempt.error}:
            # What goes on serving keeps its files, and a failed upload leaves none.
            for each in failed & {*serving_names(core), *([name] if is_upload else [])}:
                self._stage.put(each, previous[each])
        if is_upload:
            del news[name]
            if own.error is None:
                attempts.pop(name, None)
        attempts.update(news)
        if own.error is not None:
            # The error that is kept must not gain a traceback or a cause, which hold frames.
            raise type(own.error)(str(own.error))

    def _stage_and_load(
        self, core: capi.Server, name: str, plan: Plan, news: Plan, others: dict[str, Any]
    ) -> None:
        own, logged = plan[name], []
        with self._stage.loading():
            for each, attempt in news.items():
                has_failed = self.catalog.error_of(each) is not None
                self._stage.put(each, attempt.releases, must_be_read=has_failed)
            for step in news.keys() - {name}:
                if parameters := self._config_parameter(news[step]):
                    logged += _call_load(core, step, parameters)[1]
            error, records = _call_load(core, name, others | self._config_parameter(own))
        causes = self.catalog.causes(logged + records)
        for step, its_own in diagnosis.by_model(causes, plan).items():
            if step != name and step in news:
                news[step].error = diagnosis.model_error(step, its_own)
        stale = [attempt.error for attempt in news.values() if attempt.error]
        if error is not None:
            error = type(error)(self._stage.in_users_terms(str(error)))
            own.error = diagnosis.load_error(name, error, causes, plan)
        elif stale:
            # Triton goes on with the step's earlier files, and calls that a success.
            _native.note_failed_reload(core)
            own.error = diagnosis.step_error(name, stale[0])

    def _config_parameter(self, attempt: Attempt) -> dict[str, str]:
        for location, release in attempt.releases.items():
            if (config := self._stage.config_parameter(location, release)) is not None:
                return {"config": config}
        return {}


def _is_remote(path: str) -> bool:
    """Only Triton can read cloud storage."""
    return "://" in path


def _call_load(
    core: capi.Server, name: str, parameters: Mapping[str, Any]
) -> tuple[capi.TritonError | None, list[Record]]:
    error = None
    with router.capture_errors() as capture:
        try:
            if parameters:
                values = [capi.Parameter(key, value) for key, value in parameters.items()]
                core.load_model_with_parameters(name, values)
            else:
                core.load_model(name)
        except capi.TritonError as failure:
            error = failure.with_traceback(None)
    return error, capture.errors
