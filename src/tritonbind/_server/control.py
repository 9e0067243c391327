"""Starts a core and changes its models."""

import threading
from typing import Any

from .. import _native, capi
from .._logging.router import router
from ..config import ModelIndexEntry
from . import diagnosis, raised
from .options import Options, control_mode, to_server_options

_UNREAD = "failed to poll from model repository"
_MOST_REREADS = 3
_SECONDS_TO_GIVE_WAY = 0.1
# The log does not say which server a record is about.
_one_start = threading.Lock()
_one_reread = threading.Lock()


def model_index(core: capi.Server, only_ready: bool = False) -> list[ModelIndexEntry]:
    """Every model, each with a name and perhaps a version, a state and a reason."""
    index: list[ModelIndexEntry] = _native.model_index(core)
    return [row for row in index if row.get("state") == "READY" or not only_ready]


@raised.as_cause()
def start(options: Options, *, for_frontend: bool) -> capi.Server:
    """Start a core, and stop it again if it failed.

    `add_model` needs a core in explicit mode, so mode "none" is enforced above the core. A native
    frontend would go round that, and gets a core that is really in that mode.
    """
    mode = control_mode(options)
    is_fixed = mode == capi.ModelControlMode.NONE and not for_frontend
    c_options = to_server_options(options, capi.ModelControlMode.EXPLICIT if is_fixed else mode)
    with _one_start, router.capture_errors() as capture:
        core = _native.start_server(
            c_options,
            exit_timeout=options.exit_timeout,
            has_strict_readiness=bool(options.strict_readiness),
            is_fixed=is_fixed,
        )
    verdict, is_live = diagnosis.start_verdict(capture.errors), core.is_live()
    if is_live and not (verdict and options.exit_on_error):
        return core
    with core:
        index = model_index(core) if is_live else []
    causes = diagnosis.logged_causes(capture.errors)
    raise diagnosis.start_error(verdict, causes, index, options)


@raised.as_cause()
def load(core: capi.Server, name: str, parameters: dict[str, Any]) -> None:
    """Load a model, or raise an error that says why it cannot be loaded."""
    if _one_reread.acquire(timeout=_SECONDS_TO_GIVE_WAY):
        _one_reread.release()
    error, causes, is_shared = _try_load(core, name, parameters)
    if error is not None and is_shared and len(causes) > 1:
        # Some may be another load's. Ours come again, and reading a folder is quick.
        with _one_reread:
            for _ in range(_MOST_REREADS):
                error, again, is_shared = _try_load(core, name, parameters)
                causes = [cause for cause in again if cause in causes or not is_shared]
                if error is None or not is_shared or len(causes) <= 1:
                    break
    if error is None:
        return
    summary = str(error) if f"'{name}'" in str(error) else f"failed to load {name!r}: {error}"
    raise type(error)(diagnosis.explained(summary, causes))


def poll(core: capi.Server) -> capi.TritonError | None:
    """Follow the repositories. Triton only logs what it could not load, and this returns it."""
    with raised.watching() as exceptions, router.capture_errors() as capture:
        core.poll_model_repository()
    error = diagnosis.poll_error(capture.errors, model_index(core)) if capture.errors else None
    if error is not None:
        raised.attach(error, exceptions)
    return error


def _try_load(
    core: capi.Server, name: str, parameters: dict[str, Any]
) -> tuple[capi.TritonError | None, list[str], bool]:
    """The error, the causes that only the log has, and whether others logged meanwhile."""
    with router.capture_errors() as capture:
        try:
            if parameters:
                values = [capi.Parameter(key, value) for key, value in parameters.items()]
                core.load_model_with_parameters(name, values)
            else:
                core.load_model(name)
            return None, [], False
        except capi.TritonError as failure:
            error = failure.with_traceback(None)
    is_unread = _UNREAD in str(error) or "depends on" in str(error)
    return error, diagnosis.logged_causes(capture.errors) if is_unread else [], capture.is_shared
