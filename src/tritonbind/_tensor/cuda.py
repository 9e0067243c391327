"""The few calls of the CUDA driver that GPU tensors need. The driver is opened on first use."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Iterator

from ..capi import InternalError, InvalidArgumentError, UnsupportedError

# The driver, DLPack and the CUDA array interface all number it so.
LEGACY_DEFAULT_STREAM = 1
_POINTER_DEVICE_ORDINAL = 9


@functools.cache
def _driver() -> ctypes.CDLL | None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    return driver if driver.cuInit(0) == 0 else None


def _call(function: str, *arguments: object) -> None:
    driver = _driver()
    if driver is None:
        raise UnsupportedError("this needs a GPU, and no working CUDA driver was found")
    if status := getattr(driver, function)(*arguments):
        text = ctypes.c_char_p(b"unknown error")
        driver.cuGetErrorString(status, ctypes.byref(text))
        raise InternalError(f"{function} failed: {(text.value or b'').decode()} ({status})")


def device_count() -> int:
    """The number of usable GPUs; 0 without a driver."""
    count = ctypes.c_int(0)
    if _driver() is not None:
        _call("cuDeviceGetCount", ctypes.byref(count))
    return count.value


@functools.cache
def primary_context(device: int) -> ctypes.c_void_p:
    """The context that Triton and the frameworks share. Raises if there is no such GPU."""
    if 0 < device_count() <= device:
        raise InvalidArgumentError(f"there is no GPU {device}: found {device_count()}")
    handle, context = ctypes.c_int(), ctypes.c_void_p()
    _call("cuDeviceGet", ctypes.byref(handle), device)
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), handle)
    return context


@contextlib.contextmanager
def current_device(device: int) -> Iterator[None]:
    """Make a GPU this thread's current one, for the frameworks too."""
    _call("cuCtxPushCurrent_v2", primary_context(device))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))


def device_of(address: int) -> int:
    """The GPU whose memory this is."""
    device = ctypes.c_int()
    pointer = ctypes.c_uint64(address)
    _call("cuPointerGetAttribute", ctypes.byref(device), _POINTER_DEVICE_ORDINAL, pointer)
    return device.value


def synchronize(device: int, stream: int = LEGACY_DEFAULT_STREAM) -> None:
    """Wait until a stream has done its work."""
    with current_device(device):
        _call("cuStreamSynchronize", ctypes.c_void_p(stream))


def copy(to: int, source: int, size: int, device: int) -> None:
    """Copy between any two kinds of memory, and wait until it is done."""
    if size:
        with current_device(device):
            _call("cuMemcpy", ctypes.c_uint64(to), ctypes.c_uint64(source), ctypes.c_size_t(size))
        synchronize(device)


def _free(function: str, address: ctypes.c_uint64, device: int) -> None:
    with current_device(device):
        _call(function, address)


class Allocation:
    """Device memory or pinned host memory, freed when this object goes."""

    def __init__(self, size: int, device: int, *, pinned: bool = False) -> None:
        allocate, free = (
            ("cuMemAllocHost_v2", "cuMemFreeHost") if pinned else ("cuMemAlloc_v2", "cuMemFree_v2")
        )
        address = ctypes.c_uint64()
        with current_device(device):
            _call(allocate, ctypes.byref(address), ctypes.c_size_t(max(size, 1)))
        self.address = address.value
        # At exit a server may still be writing here.
        weakref.finalize(self, _free, free, address, device).atexit = False
