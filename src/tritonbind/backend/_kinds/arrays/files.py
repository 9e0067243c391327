"""Finds a model's file."""

from pathlib import Path

from _tritonbind_model.spec import ModelSpec

from ....capi import UnavailableError


def find_file(spec: ModelSpec, names: list[str]) -> Path:
    """The first of these that its version has."""
    folder = Path(spec.directory, str(spec.version))
    for name in names:
        if (folder / name).exists():
            return folder / name
    raise UnavailableError(f"model {spec.name!r} has no file {folder / ' or '.join(names)}")
