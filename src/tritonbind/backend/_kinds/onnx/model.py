"""One version of an ONNX model."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from _tritonbind_model.spec import ModelSpec

from ..arrays.config import is_complete
from ..arrays.files import find_file
from ..arrays.graph import check, completed
from ..arrays.resources import return_free_memory
from ..arrays.settings import Settings
from .graph import read_graph
from .run import SessionModel, SessionRunner
from .session import is_shareable, open_session

_FILE_NAME = "model.onnx"
_DEFAULT_MAX_BATCH_SIZE = 4


class OnnxModel:
    """Makes the instances of a `model.onnx`."""

    def __init__(self, spec: ModelSpec, backend_settings: Mapping[str, str]) -> None:
        self._spec = spec
        self._settings = Settings(backend_settings)
        path = find_file(spec, [name := spec.config["default_model_filename"] or _FILE_NAME])
        # A model with its weights in other files may be a folder.
        self._file = find_file(spec, [f"{name}/{_FILE_NAME}"]) if path.is_dir() else path
        # By GPU, or None for the CPU: a session that the next instance can take.
        self._spares: dict[int | None, Any] = {}

    def complete_config(self) -> str | None:
        """The configuration with what the graph adds, or None if it needs nothing."""
        config = self._spec.config
        if is_complete(config):
            return None
        # Triton has settled each group's kind by now.
        group = config["instance_group"][0]
        gpu = group["gpus"][0] if group["kind"] == "KIND_GPU" else None
        session = self._spares[gpu] = self._session(gpu)
        default = self._settings.integer("default-max-batch-size", _DEFAULT_MAX_BATCH_SIZE)
        return json.dumps(completed(config, read_graph(session, self._file), default))

    def start_instance(self, config: str, name: str, kind: str, device: int) -> SessionRunner:
        """Create an instance, and check the configuration against the graph."""
        gpu = device if kind == "GPU" else None
        session = self._session(gpu)
        if gpu is None and is_shareable(self._spec.config, self._settings):
            self._spares[gpu] = session
        graph, parsed = read_graph(session, self._file), json.loads(config)
        check(parsed, graph)
        return SessionRunner(SessionModel(session, graph, parsed), parsed, self._spec.new_place())

    def close(self) -> None:
        """Free the sessions."""
        self._spares.clear()
        return_free_memory()

    def _session(self, gpu: int | None) -> Any:
        spare = self._spares.pop(gpu, None)
        return spare or open_session(self._file, self._spec.config, self._settings, gpu)
