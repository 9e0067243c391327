"""Reuse output buffers from a pool, through a response allocator of the C API."""

import collections

import tritonbind
from tritonbind import capi


class Pool:
    """Triton calls these methods on its own threads; a deque needs no lock."""

    def __init__(self):
        self.free = collections.defaultdict(collections.deque)
        self.created = 0

    def allocate(self, allocator, tensor_name, byte_size, memory_type, memory_type_id, userp):
        try:
            buffer = self.free[byte_size].pop()
        except IndexError:
            buffer = bytearray(byte_size)
            self.created += 1
        # The second item comes back to `release` as buffer_userp.
        return buffer, buffer, capi.MemoryType.CPU, 0

    def release(self, allocator, buffer, buffer_userp, byte_size, memory_type, memory_type_id):
        """Runs once the last view of the output has gone, so reuse never changes a live array."""
        self.free[byte_size].append(buffer_userp)


def main(server):
    pool = Pool()
    allocator = capi.ResponseAllocator(pool.allocate, pool.release)
    model = server.add_model(
        "square", lambda x: x * x, inputs={"x": "INT64"}, outputs={"y": "INT64"}
    )

    def square(number):
        response = model.infer(inputs={"x": [number]}, output_memory_allocator=allocator).result()
        return response.outputs["y"].as_numpy()

    kept = square(7)
    total = sum(square(number).item() for number in range(100))
    print(f"kept {kept.item()}, total {total}")
    print(f"101 outputs used {pool.created} buffers")


with tritonbind.Server() as server:
    main(server)
