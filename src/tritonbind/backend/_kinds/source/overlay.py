"""A module of the standard library, with a few attributes that one model has for itself."""

import sys
from collections.abc import Iterator, MutableMapping
from types import ModuleType
from typing import Any


class Overlay(ModuleType):
    """All other reads and writes go to the real module."""

    def __init__(self, module: ModuleType, **own: object) -> None:
        super().__init__(module.__name__)  # On CPython 3.10, it has no dictionary until then.
        vars(self).clear()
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


class Modules(MutableMapping[str, ModuleType]):
    """`sys.modules` as one model sees it: its own modules have their bare names."""

    def __init__(self, package: str, found: MutableMapping[str, Any]) -> None:
        """`found` has a true value for each top-level name that the model imports for itself."""
        self._prefix = f"{package}."
        self._found = found
        self.assigned: set[str] = set()
        """The names under which it has put a module, which another model may use too."""

    def __getitem__(self, name: str) -> ModuleType:
        return sys.modules[self._real(name)]

    def __setitem__(self, name: str, module: ModuleType) -> None:
        # A package's submodules would be imported twice, and compiled ones cannot be.
        if isinstance(module, ModuleType) and "." not in name and "__path__" not in vars(module):
            self.assigned.add(name)
            sys.modules[self._prefix + name] = module
        # Libraries, `pickle` among them, look for it in the real one.
        sys.modules[name] = sys.modules[self._real(name)] = module

    def __delitem__(self, name: str) -> None:
        del sys.modules[self._real(name)]
        # The next import searches again, and may find it in another folder.
        self._found.pop(name, None)
        if name in self.assigned:
            self.assigned.remove(name)
            sys.modules.pop(name, None)

    def __iter__(self) -> Iterator[str]:
        return iter(self.copy())

    def __len__(self) -> int:
        return len(self.copy())

    def copy(self) -> dict[str, ModuleType]:
        real = sys.modules.copy()
        names = (name.removeprefix(self._prefix) for name in real)
        return {name: real[key] for name in names if (key := self._real(name)) in real}

    def _real(self, name: str) -> str:
        own = f"{self._prefix}{name}"
        return own if own in sys.modules or self._found.get(str(name).partition(".")[0]) else name
