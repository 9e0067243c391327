"""The few calls of the CUDA driver that GPU tensors need. The driver is opened on first use."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Iterator

from ..capi import InternalError, InvalidArgumentError, UnsupportedError

_LEGACY_DEFAULT_STREAM = ctypes.c_void_p(1)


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
def _on(device: int) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", primary_context(device))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))


def synchronize(device: int) -> None:
    """Wait for the legacy default stream, which DLPack producers order their work before."""
    with _on(device):
        _call("cuStreamSynchronize", _LEGACY_DEFAULT_STREAM)


def copy(to: int, source: int, size: int, device: int) -> None:
    """Copy between any two kinds of memory, and wait until it is done."""
    if size:
        with _on(device):
            _call("cuMemcpy", ctypes.c_uint64(to), ctypes.c_uint64(source), ctypes.c_size_t(size))
        synchronize(device)


def _free(function: str, address: ctypes.c_uint64, device: int) -> None:
    with _on(device):
        _call(function, address)


class Allocation:
    """Device memory or pinned host memory, freed when this object goes."""

    def __init__(self, size: int, device: int, *, pinned: bool = False) -> None:
        allocate, free = (
            ("cuMemAllocHost_v2", "cuMemFreeHost") if pinned else ("cuMemAlloc_v2", "cuMemFree_v2")
        )
        address = ctypes.c_uint64()
        with _on(device):
            _call(allocate, ctypes.byref(address), ctypes.c_size_t(max(size, 1)))
        self.address = address.value
        # At exit a server may still be writing here.
        weakref.finalize(self, _free, free, address, device).atexit = False
