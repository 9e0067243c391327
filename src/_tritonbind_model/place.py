"""Tells which model instance the running code belongs to. Many share this process."""

import contextlib
import contextvars
import dataclasses
import sys
import threading
import weakref
from collections.abc import Iterator
from types import FrameType

from .port import Host

# Each model's code has builtins of its own, which hold its place under this key.
PLACE_KEY = "__tritonbind_place__"
# As in free-threaded CPython. A shared pool's thread then has the place of whoever started it.
_THREADS_INHERIT_CONTEXT = getattr(sys.flags, "thread_inherit_context", False)


@dataclasses.dataclass(eq=False)
class Place:
    """Where a model instance runs. It holds nothing that keeps a server or a model alive."""

    host: Host | None
    """None in a unit test."""
    model_name: str
    model_version: int
    version_directory: str
    is_serving: bool = False
    """True from the end of `initialize` to the start of `finalize`."""
    half_read_calls: set[weakref.ref[object]] = dataclasses.field(default_factory=set, init=False)

    def set_serving(self, is_serving: bool) -> None:
        self.is_serving = is_serving
        (_serving.add if is_serving else _serving.discard)(self)


_serving: set[Place] = set()

current_place: contextvars.ContextVar[Place | None] = contextvars.ContextVar("place", default=None)


@contextlib.contextmanager
def running_in(place: Place) -> Iterator[None]:
    """Attribute what this thread does to `place`."""
    token = current_place.set(place)
    try:
        yield
    finally:
        current_place.reset(token)


def find_place() -> Place | None:
    """The instance that was called, or on a model's own thread the one whose code is running."""
    called = current_place.get()
    place = None if _THREADS_INHERIT_CONTEXT else called
    # Not this frame, which would refer to itself and keep its callers' variables alive.
    frame: FrameType | None = sys._getframe(1)
    while place is None and frame is not None:
        place = frame.f_builtins.get(PLACE_KEY)
        frame = frame.f_back
    return place or called


def possible_places() -> list[Place]:
    """Whose the running code may be. A library's pool has threads that show no sign of a model."""
    if place := find_place():
        return [place]
    return [] if threading.current_thread() is threading.main_thread() else list(_serving)


def in_serving_model() -> bool:
    """Whether the running code is that of an instance between `initialize` and `finalize`."""
    place = find_place()
    return place is not None and place.is_serving
