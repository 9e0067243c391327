"""Shared memory for one direction: one process writes tensors, and the other borrows them.

It is a file with no name, so the size of /dev/shm does not limit it, nobody else can open it, and
it goes with the last process that uses it. The file is sparse. A block's size is a power of two
and divides its offset, and the file is mapped in windows that double, so no block crosses one.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy

from .line import Gone

if TYPE_CHECKING:
    from numpy.typing import NDArray

# An offset, and the number of bytes in use there.
Block: TypeAlias = tuple[int, int]

_Item = TypeVar("_Item")
_FIRST_WINDOW = 2**25


class _Arena:
    def __init__(self, descriptor: int) -> None:
        self._file = open(descriptor, "r+b", buffering=0)  # noqa: SIM115
        self._windows: dict[int, mmap.mmap] = {}
        # Reentrant, since a finaliser can run at any point and may send a tensor.
        self._lock = threading.RLock()
        self._pid = os.getpid()

    def __del__(self) -> None:
        self._file.close()

    def _locate(self, offset: int) -> tuple[mmap.mmap, int]:
        start = 1 << (offset.bit_length() - 1)
        if start not in self._windows:
            with self._lock:
                if start not in self._windows:
                    self._windows[start] = mmap.mmap(self._file.fileno(), start, offset=start)
        return self._windows[start], offset - start

    def _array(self, block: Block) -> NDArray[numpy.uint8]:
        window, position = self._locate(block[0])
        return numpy.frombuffer(window, numpy.uint8, block[1], position)

    def _give_back(self, block: Block) -> None:
        # In a forked child this would wipe what the parent still reads.
        if self._pid == os.getpid():
            window, position = self._locate(block[0])
            window.madvise(mmap.MADV_REMOVE, position, _capacity(block[1]))


class Outbox(_Arena):
    """The writer's end."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor)
        self._end = _FIRST_WINDOW
        # Free offsets by capacity. The warm ones still have their pages, which makes them quicker.
        self._warm: dict[int, list[int]] = {2**power: [] for power in range(64)}
        self._cold: dict[int, list[int]] = {2**power: [] for power in range(64)}

    def put(self, data: Any, size: int) -> Block:
        """Copy `data` into a block, which stays as it is until the reader releases it."""
        block = self._allocate(_capacity(size)), size
        self._array(block)[:] = numpy.frombuffer(data, numpy.uint8)
        return block

    def reuse(self, released: Iterable[Block]) -> None:
        for offset, size in released:
            self._warm[_capacity(size)].append(offset)

    def trim(self) -> None:
        """Give the pages of the free blocks back to the system."""
        for capacity, offsets in self._warm.items():
            for offset in _drained(offsets):
                self._give_back((offset, capacity))
                self._cold[capacity].append(offset)

    def close(self) -> None:
        """Once the reader has gone: give back all pages."""
        with self._lock:
            for window in self._windows.values():
                window.madvise(mmap.MADV_REMOVE)

    def _allocate(self, capacity: int) -> int:
        for free in self._warm[capacity], self._cold[capacity]:
            try:
                return free.pop()
            except IndexError:
                pass
        with self._lock:
            offset = -(-self._end // capacity) * capacity
            self._end = offset + capacity
            self._file.truncate(1 << offset.bit_length())
        return offset


class Inbox(_Arena):
    """The reader's end. It lives for as long as an array that it lent."""

    def __init__(self, descriptor: int, on_release: Callable[[], None]) -> None:
        super().__init__(descriptor)
        self._on_release = on_release
        self._is_closed = False
        self._capacities: dict[int, int] = {}
        self._lent: dict[int, Block] = {}
        self._released: list[Block] = []
        self._trimmed: list[Block] = []
        with _forking:
            _inboxes.add(self)

    def borrow(self, block: Block) -> NDArray[numpy.uint8]:
        """The block's bytes. It is released when this array and its views have gone."""
        with _forking, self._lock:
            if self._is_closed:
                raise Gone
            self._capacities[block[0]] = _capacity(block[1])
            self._lent[block[0]] = block
            array = self._array(block)
        weakref.finalize(array, self._release, block).atexit = False
        return array

    def take_released(self) -> list[Block] | None:
        """The blocks that the writer may use again."""
        if not (self._released or self._trimmed):
            return None
        return [*_drained(self._trimmed), *_drained(self._released)]

    def trim(self) -> None:
        """Give back the pages of blocks whose release the writer has not heard of yet."""
        for block in _drained(self._released):
            self._give_back(block)
            self._trimmed.append(block)

    def close(self) -> None:
        """Once the writer has gone: give back all that is not lent, and the rest as it returns."""
        with self._lock:
            self._is_closed = True
        for offset in self._capacities.keys() - self._lent.copy():
            self._give_back((offset, self._capacities[offset]))
        self._file.close()

    def copy_lent(self) -> list[tuple[NDArray[numpy.uint8], bytes]]:
        """Each block that is lent, and what it holds now."""
        arrays = map(self._array, self._lent.copy().values())
        return [(array, array.tobytes()) for array in arrays]

    def _release(self, block: Block) -> None:
        self._lent.pop(block[0], None)
        if self._is_closed:
            self._give_back(block)
        else:
            self._released.append(block)
            self._on_release()


# A fork shares these pages, where it copies all others, and the parent goes on to reuse them. So
# the child gets pages of its own at the same addresses, with what they held before the fork.
_forking = threading.RLock()
_inboxes: weakref.WeakSet[Inbox] = weakref.WeakSet()
_copies: list[tuple[NDArray[numpy.uint8], bytes]] = []
_MAP_FIXED = 0x10
_mmap = ctypes.CFUNCTYPE(
    ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long
)(("mmap", ctypes.CDLL(None)))


def _before_fork() -> None:
    _forking.acquire()
    for inbox in _inboxes:
        _copies.extend(inbox.copy_lent())


def _after_fork() -> None:
    _copies.clear()
    _forking.release()


def _after_fork_in_child() -> None:
    global _forking
    _forking = threading.RLock()
    _inboxes.clear()
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
    for array, data in _drained(_copies):
        address = array.ctypes.data
        if _mmap(address, len(data), mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0) != address:
            raise MemoryError("a forked child could not copy the tensors in shared memory")
        array[:] = numpy.frombuffer(data, numpy.uint8)


os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
)


def _capacity(size: int) -> int:
    return max(1 << (size - 1).bit_length(), mmap.PAGESIZE)


def _drained(items: list[_Item]) -> Iterator[_Item]:
    """Pop items, while other threads may do the same."""
    while items:
        try:
            yield items.pop()
        except IndexError:
            return
