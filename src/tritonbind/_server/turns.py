"""The order of one server's loads and unloads."""

import contextlib
import threading
from collections.abc import Collection, Iterator

from .. import _native, capi


class Turns:
    """Lets one thread at a time work on each name."""

    def __init__(self, patience: float) -> None:
        self.are_exclusive = False
        """Set once there is an ensemble: Triton can crash if it reloads one beside any change."""
        self._patience = patience
        self._taken: set[str] = set()
        self._changes = 0
        self._ended = threading.Condition()

    @contextlib.contextmanager
    def take(self, names: Collection[str], caller: str | None = None) -> Iterator[None]:
        """`caller` is the model that asks, if any. The change under way may be waiting for it."""

        def is_free() -> bool:
            may_be_awaited = _native.in_callback() if caller is None else caller in self._taken
            must_be_alone = self.are_exclusive and not may_be_awaited
            return self._taken.isdisjoint(names) and not (must_be_alone and self._changes)

        with self._ended:
            if not self._ended.wait_for(is_free, None if caller is None else self._patience):
                raise capi.UnavailableError(
                    f"model {caller!r} waited {self._patience} s for another load or unload to end"
                )
            self._taken.update(names)
            self._changes += 1
        try:
            yield
        finally:
            self._give_back(names, changes=1)

    @contextlib.contextmanager
    def take_free(self, names: Collection[str]) -> Iterator[set[str]]:
        """Those that nobody works on, without waiting, for what changes no model."""
        with self._ended:
            free = set(names) - self._taken
            self._taken |= free
        try:
            yield free
        finally:
            self._give_back(free, changes=0)

    def _give_back(self, names: Collection[str], changes: int) -> None:
        with self._ended:
            self._taken.difference_update(names)
            self._changes -= changes
            self._ended.notify_all()
