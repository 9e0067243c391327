"""A module of the standard library, with a few attributes that one model has for itself."""

from types import ModuleType
from typing import Any


class Overlay(ModuleType):
    """All other reads and writes go to the real module."""

    def __init__(self, module: ModuleType, **own: object) -> None:
        vars(self).update(own, __wrapped__=module, __name__=module.__name__)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self):
            super().__setattr__(name, value)
        else:
            setattr(self.__wrapped__, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.__wrapped__, name)

    def __dir__(self) -> list[str]:
        return dir(self.__wrapped__)
