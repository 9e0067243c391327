"""One version of a tree model."""

import json
from pathlib import Path

from _tritonbind_model.api.monitoring import Logger
from _tritonbind_model.spec import ModelSpec

from .... import capi
from ...._server.diagnosis import CPU_ONLY_ADVICE
from ...._server.frameworks import BEST_ITERATION, TREE_FILES, TREE_NAMES
from ..arrays.config import is_complete, with_asked_batching
from ..arrays.files import find_file
from ..arrays.resources import return_free_memory, usable_cores
from ..arrays.runner import ArrayRunner
from ..arrays.settings import Settings
from .forests import Forest, Options, format_of
from .run import ForestModel
from .trial import require_sound


class TreeModel:
    """Makes the instances of a forest, which share it."""

    def __init__(self, spec: ModelSpec) -> None:
        self._spec, self._model_type = spec, spec.parameter("model_type")
        if self._model_type not in (None, *TREE_FILES):
            raise capi.InvalidArgumentError(
                f"model_type must be one of {list(TREE_FILES)}, not {self._model_type!r}"
            )
        settings = Settings.of(spec.config)
        options = Options(
            threads=settings.integer("cpu_nthread", 0) or usable_cores(),
            best_iteration=settings.truth(BEST_ITERATION, False),
            softmax=settings.truth("predict_proba", False),
        )
        file = self._find_file()
        try:
            self._forest = self._load(file.read_bytes(), options)
        except (capi.TritonError, OSError) as error:
            raise capi.InvalidArgumentError(f"cannot load {file}: {error}") from None
        if self._forest.late_iterations and BEST_ITERATION not in settings.values:
            Logger.log_warn(
                f"model {spec.name!r} was stopped early. As with NVIDIA's backend, it also uses "
                f"the {self._forest.late_iterations} iterations after its best, and so differs "
                "from predict and predict_proba. To match those, set the parameter "
                f"{BEST_ITERATION} to true"
            )

    def complete_config(self) -> str | None:
        """The configuration with what the model adds, or None if it needs nothing."""
        config = self._spec.config
        if is_complete(config):
            return None
        return json.dumps(with_asked_batching(ForestModel(self._forest, config).config))

    def start_instance(self, config: str, name: str, kind: str, device: int) -> ArrayRunner:
        """Create an instance, and check the configuration against the model."""
        if kind == "GPU":
            raise capi.UnsupportedError(f"tree models have no KIND_GPU here. {CPU_ONLY_ADVICE}")
        model = ForestModel(self._forest, json.loads(config))
        return ArrayRunner(model, model.answered_config(), self._spec.new_place())

    def close(self) -> None:
        """Free the trees."""
        del self._forest
        return_free_memory()

    def _find_file(self) -> Path:
        if name := self._spec.config["default_model_filename"]:
            return find_file(self._spec, [name])
        names = [TREE_FILES[self._model_type]] if self._model_type else TREE_NAMES
        return find_file(self._spec, names)

    def _load(self, data: bytes, options: Options) -> Forest:
        kind = format_of(data)
        kind.library()
        require_sound(data)
        if self._model_type not in (None, *kind.model_types):
            raise capi.InvalidArgumentError(
                f"model_type is {self._model_type!r}, but the file is not of that type: "
                f"write {' or '.join(kind.model_types)}"
            )
        forest = kind(data, options)
        if forest.targets > 1:
            raise capi.InvalidArgumentError(
                f"it predicts {forest.targets} targets, and a tree model has one: train a model "
                "for each, or call this one from a function"
            )
        return forest
