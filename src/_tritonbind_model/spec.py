"""A model that is being loaded, and the kinds that can run one."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeVar

from .failure import Failure
from .place import Place
from .port import Host
from .runner import Instance

_Number = TypeVar("_Number", int, float)


class Files(Protocol):
    """A model's files as they were when its load was asked for."""

    @property
    def states(self) -> Mapping[str, Any]: ...
    def changes(self, version: int, /) -> Sequence[str]: ...
    def model_writes(self) -> contextlib.AbstractContextManager[None]: ...


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    """One version of a model that is being loaded."""

    config_text: str
    config: dict[str, Any]
    version: int
    directory: str
    backend_directory: str
    host: Host
    files: Files | None = None
    """None in a worker."""

    @property
    def name(self) -> str:
        return str(self.config["name"])

    def parameter(self, key: str) -> str | None:
        """An entry of the configuration's `parameters`."""
        value: str | None = self.config["parameters"].get(key, {}).get("string_value")
        return value

    def positive(self, key: str, kind: type[_Number]) -> _Number | None:
        """A parameter that is a limit."""
        if (text := self.parameter(key)) is None:
            return None
        with contextlib.suppress(ValueError):
            if 0 < (number := kind(text)) < math.inf:
                return number
        wanted = "integer" if kind is int else "number"
        raise Failure(f"{key} of model {self.name!r} must be a positive {wanted}, not {text!r}")

    def model_writes(self) -> contextlib.AbstractContextManager[None]:
        """What a model writes into its folder in this block is no reason to load it again."""
        return contextlib.nullcontext() if self.files is None else self.files.model_writes()

    def new_place(self) -> Place:
        folder = os.path.join(self.directory, str(self.version))
        return Place(self.host, self.name, self.version, folder)


class Kind(Protocol):
    """Makes the instances of one model: in turn, unless it has an attribute `starts_together`."""

    def complete_config(self) -> str | None:
        """The completed configuration, as JSON; None if there is nothing to add."""

    def start_instance(self, config: str, name: str, kind: str, device: int) -> Instance: ...
    def close(self) -> None:
        """Called once every instance has been finalised."""
