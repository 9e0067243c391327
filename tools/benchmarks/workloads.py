"""The measured work. One body serves both packages, since they share an API."""

import asyncio
import collections
import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy


def floats(length):
    return numpy.arange(1, length + 1, dtype=numpy.float32)


class PythonClient:
    """Each method sets up, yields, does `count` units of work, and yields how many were right."""

    def __init__(self, package, server):
        self.package = package
        self.server = server
        self.read = numpy.asarray if package.__name__ == "tritonbind" else numpy.from_dlpack

    def requests(self, count, model, length, in_flight):
        model, data, read = self.server.model(model), floats(length), self.read
        pending, right = collections.deque(), 0
        yield
        for submitted in range(count + in_flight - 1):
            if submitted < count:
                pending.append(model.infer(inputs={"INPUT0": data}))
            if submitted >= in_flight - 1:
                right += read(next(pending.popleft()).outputs["OUTPUT0"]).item(-1) == length
        yield right

    def tasks(self, count, model, length, in_flight):
        model, data, read = self.server.model(model), floats(length), self.read

        async def client():
            right = 0
            for _ in range(count // in_flight):
                response = await anext(model.async_infer(inputs={"INPUT0": data}))
                right += read(response.outputs["OUTPUT0"]).item(-1) == length
            return right

        async def main():
            return sum(await asyncio.gather(*(client() for _ in range(in_flight))))

        yield
        yield asyncio.run(main())

    def map(self, count, name, length, in_flight):
        model, data, read, right = self.server.model(name), floats(length), self.read, 0
        if not hasattr(model, "map"):
            yield from self.requests(count, name, length, in_flight)
            return
        yield
        for response in model.map(({"INPUT0": data} for _ in range(count)), in_flight):
            right += read(response.outputs["OUTPUT0"]).item(-1) == length
        yield right

    def async_map(self, count, name, length, in_flight):
        model, data, read = self.server.model(name), floats(length), self.read
        if not hasattr(model, "async_map"):
            yield from self.tasks(count, name, length, in_flight)
            return

        async def main():
            right, rows = 0, ({"INPUT0": data} for _ in range(count))
            async for response in model.async_map(rows, in_flight):
                right += read(response.outputs["OUTPUT0"]).item(-1) == length
            return right

        yield
        yield asyncio.run(main())

    def stream(self, count):
        model, read, right = self.server.model("stream"), self.read, 0
        yield
        for response in model.infer(inputs={"INPUT0": floats(16)}, parameters={"responses": count}):
            if response.outputs:
                right += read(response.outputs["OUTPUT0"]).item(-1) == 16
        yield right

    def async_stream(self, count):
        model, read = self.server.model("stream"), self.read

        async def main():
            right = 0
            options = {"inputs": {"INPUT0": floats(16)}, "parameters": {"responses": count}}
            async for response in model.async_infer(**options):
                if response.outputs:
                    right += read(response.outputs["OUTPUT0"]).item(-1) == 16
            return right

        yield
        yield asyncio.run(main())

    def loads(self, count, name):
        self.server.unload(name, wait_until_unloaded=True)
        yield
        yield sum(self.server.load(name).ready() for _ in range(count))

    def encode(self, count):
        elements = numpy.array([b"%020d" % i for i in range(count)], object)
        yield
        tensor = self.package.Tensor.from_bytes_array(elements)
        yield tensor.size // 24

    def decode(self, count):
        elements = numpy.array([b"%020d" % i for i in range(count)], object)
        tensor = self.package.Tensor.from_bytes_array(elements)
        yield
        decoded = tensor.to_bytes_array()
        yield len(decoded) * (decoded[-1] == elements[-1])

    def embed(self, count, threads):
        model = self.server.model("embed")

        def is_unit_vector(number):
            text = numpy.array([[f"Sentence number {number} is about the weather."]], object)
            vector = self.read(next(model.infer(inputs={"TEXT": text})).outputs["VECTOR"])
            return vector.shape == (1, 384) and abs(numpy.linalg.norm(vector) - 1) < 1e-3

        with ThreadPoolExecutor(threads) as pool:
            yield
            yield int(sum(pool.map(is_unit_vector, range(count))))


class CClient:
    """The same work through c_loop.cc, on tritonbind's server."""

    def __init__(self, path, library, server):
        self._run = ctypes.CDLL(path).Run
        self._run.restype = ctypes.c_int64
        self._run.argtypes = [ctypes.c_void_p] * 4 + [ctypes.c_int64] * 4
        self._target = (library, server._ptr())

    def requests(self, count, model, length, in_flight, stream_length=0):
        data = floats(length)
        yield
        arguments = (model.encode(), data.ctypes.data, length, count, in_flight, stream_length)
        yield self._run(*self._target, *arguments)

    def stream(self, count):
        return self.requests(1, "stream", 16, 1, count)

    tasks = map = async_map = requests
    async_stream = stream
