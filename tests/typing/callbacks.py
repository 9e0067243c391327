"""Callbacks of the C API as a user would write them. Type checkers must accept them."""

import asyncio

from typing_extensions import assert_type

from tritonbind import capi

Pool = dict[str, bytearray]


def allocate(
    allocator: object, name: str, size: int, kind: capi.MemoryType, device: int, pool: Pool
) -> tuple[bytearray, str, capi.MemoryType, int]:
    return pool.setdefault(name, bytearray(size)), name, capi.MemoryType.CPU, 0


def respond(response: object, flags: capi.ResponseCompleteFlag, seen: list[int]) -> None:
    seen.append(flags)


async def respond_later(response: object, flags: object, userp: object) -> None: ...


def prepare(request: capi.InferenceRequest, error: capi.TritonError) -> None:
    allocator, loop = capi.ResponseAllocator(allocate), asyncio.get_running_loop()
    assert_type(allocator, capi.ResponseAllocator[Pool, str])
    response_fn: capi.InferenceResponseCompleteFn[list[int]] = respond
    request.set_response_callback(allocator, Pool(), response_fn, [0])
    request.set_release_callback(lambda done, flags, userp: loop.call_soon_threadsafe(print))
    request.flags = capi.RequestFlag.SEQUENCE_START | capi.RequestFlag.SEQUENCE_END
    request.flags = 0
    assert_type(error.row, int | None)
