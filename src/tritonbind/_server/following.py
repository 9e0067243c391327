"""Keeps a server's models in step with their folders, for polls and for `--reload`."""

import concurrent.futures
from collections.abc import Mapping

from .. import _native, capi
from .._logging.router import router
from ..capi import ModelControlMode
from . import diagnosis, raised
from .catalog import Found, serving_names
from .control import ModelControl

Outcomes = dict[str, capi.TritonError | None]


def changes(control: ModelControl, *, finds_new_models: bool) -> dict[str, Found]:
    """The models that have to be loaded again or, if they have no folder, unloaded."""
    catalog = control.catalog
    names = {*catalog.stage.model_names(must_exist=True), *catalog.attempts}
    if not finds_new_models:
        rows = catalog.index(control.core)
        names &= {row["name"] for row in rows if row.get("state") == "READY"} | {
            name for name in names if catalog.error_of(name)
        }
    return catalog.changes(name for name in names if not catalog.stage.is_uploaded(name))


def follow(
    control: ModelControl, changed: Mapping[str, Found], *, finds_new_models: bool
) -> Outcomes:
    """Load or unload those models, each once, and tell what came of it."""
    core, catalog = _native.manager(control.core), control.catalog
    before = catalog.attempts.copy()

    def update(name: str) -> None:
        # An ensemble may have brought it along.
        if (attempt := catalog.attempts.get(name)) is before.get(name):
            try:
                control.load(core, name, {}, retries_steps=False)
            except capi.TritonError:
                if catalog.attempts.get(name) is attempt and catalog.stage.locations_of(name):
                    raise
        if finds_new_models and (attempt := catalog.attempts.get(name)):
            attempt.is_asked_for = True

    present = [name for name, found in changed.items() if found]
    # An ensemble and its steps may fit only when they change together.
    for name in present:
        if catalog.read(name, changed[name]).steps:
            update(name)
    with concurrent.futures.ThreadPoolExecutor(control.load_thread_count) as pool:
        list(pool.map(update, present))
    for name in changed.keys() - set(present):
        with catalog.withdrawing(name, with_ensembles=False):
            core.unload_model(name)
    # A step's change may have brought an ensemble down, or be what it lacked.
    ensembles = [
        name
        for name in sorted(catalog.with_ensembles(changed) - changed.keys())
        if (attempt := catalog.attempts.get(name)) and attempt.is_asked_for
        if attempt.error or not core.model_is_ready(name, -1)
    ]
    for name in ensembles:
        update(name)
    return {name: catalog.error_of(name) for name in (*changed, *ensembles)}


def poll(control: ModelControl) -> capi.TritonError | None:
    """Follow the repositories, and return an error that names each model that is not in step."""
    if control.mode != ModelControlMode.POLL:
        raise capi.UnavailableError("polling is disabled: it needs model_control_mode='poll'")
    _native.require_load_allowed(_native.manager(control.core))
    catalog, causes = control.catalog, []
    with control.one_poll, raised.watching() as exceptions:
        try:
            changed = changes(control, finds_new_models=True)
        except capi.TritonError as unreadable:
            return unreadable
        if control.core_mode == ModelControlMode.EXPLICIT:
            follow(control, changed, finds_new_models=True)
        elif changed or catalog.has_remote:
            causes = _let_triton_poll(control, changed)
    causes += [str(error) for name in sorted(catalog.attempts) if (error := catalog.error_of(name))]
    if not causes:
        return None
    error = diagnosis.poll_error(causes)
    raised.attach(error, exceptions)
    return error


def _let_triton_poll(control: ModelControl, changed: Mapping[str, Found]) -> list[str]:
    catalog = control.catalog
    plan = {name: catalog.read(name, found) for name, found in changed.items() if found}
    catalog.stage.renew()
    for name in changed.keys() - plan.keys():
        catalog.stage.put(name, {})
        catalog.attempts.pop(name, None)
    for name, attempt in plan.items():
        attempt.is_asked_for = True
        if attempt.error is None:
            catalog.stage.put(name, attempt.releases)
    with router.capture_errors() as capture:
        control.core.poll_model_repository()
    causes = control.judge(plan, capture.errors, were_loaded=True)
    catalog.attempts.update(plan)
    if diagnosis.by_model(diagnosis.backend_causes(capture.errors), serving_names(control.core)):
        _native.note_failed_reload(control.core)
    return causes
