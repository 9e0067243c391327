"""Names the backend of the PyTorch and tree models that Triton would not recognise."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from .files import is_version

EXPORT_FILE = "model.pt2"
# By the `model_type` of NVIDIA's FIL backend.
TREE_FILES = {
    "xgboost": "xgboost.model",
    "xgboost_json": "xgboost.json",
    "xgboost_ubj": "xgboost.ubj",
    "lightgbm": "model.txt",
    "treelite_checkpoint": "checkpoint.tl",
}
TREE_NAMES = [*TREE_FILES.values(), "model.json", "model.ubj"]
_TREE_SUFFIXES = {Path(name).suffix for name in TREE_NAMES}
BEST_ITERATION = "use_best_iteration"
_KNOWN_TO_TRITON = {
    f"model.{each}" for each in ("graphdef", "onnx", "plan", "pt", "py", "savedmodel", "xml")
}


def model_file(folder: Path) -> str | None:
    """The name of such a model's file, unless Triton finds a model of another kind."""
    versions = (each for each in folder.iterdir() if is_version(each.name) and each.is_dir())
    names = {name for each in versions if os.access(each, os.R_OK) for name in os.listdir(each)}
    if names & _KNOWN_TO_TRITON:
        return None
    return next((name for name in (EXPORT_FILE, *TREE_NAMES) if name in names), None)


def name_backend(config: dict[str, Any], folder: Path, own_backends: Collection[str]) -> bool:
    """True if that changed the config. A backend of NVIDIA's gets the config as it is."""
    suffix = None
    if not (config.get("backend") or config.get("platform")):
        suffix = Path(config.get("default_model_filename") or model_file(folder) or "").suffix
    if suffix in _TREE_SUFFIXES and "fil" in own_backends:
        config["backend"] = "fil"
        # Such a config is not for NVIDIA's backend, whose answers need not be matched then.
        config.setdefault("parameters", {}).setdefault(BEST_ITERATION, {"string_value": "true"})
        return True
    if (suffix == ".pt2" or config.get("platform") == "torch_aoti") and "pytorch" in own_backends:
        # Triton knows that platform only from r26.03.
        config.update(backend="pytorch", platform="pytorch_libtorch")
        config["default_model_filename"] = config.get("default_model_filename") or EXPORT_FILE
        return True
    return False
