"""The result of `Server.models`."""

from collections.abc import Iterable
from typing import TypeVar, overload

from .._model.model import Model, ModelOwner

_Default = TypeVar("_Default")


class ModelDictionary(dict[tuple[str, int], Model]):
    """Models by `(name, version)`. A name alone finds a model that follows the latest version.

    A model that was never loaded has version -1.
    """

    def __init__(self, server: ModelOwner, models: Iterable[Model]) -> None:
        super().__init__(((model.name, model.version), model) for model in models)
        self._server = server

    def __contains__(self, key: object) -> bool:
        if isinstance(key, str):
            return any(name == key for name, _ in self)
        return super().__contains__(key)

    def __getitem__(self, key: str | tuple[str, int]) -> Model:
        if key not in self:
            raise KeyError(f"unknown model: {key!r}")
        return Model(self._server, key) if isinstance(key, str) else super().__getitem__(key)

    @overload
    def get(self, key: str | tuple[str, int], default: None = None, /) -> Model | None: ...
    @overload
    def get(self, key: str | tuple[str, int], default: _Default, /) -> Model | _Default: ...
    def get(self, key: str | tuple[str, int], default: object = None, /) -> object:
        """The model with this name, or name and version, else `default`."""
        return self[key] if key in self else default  # noqa: SIM401
