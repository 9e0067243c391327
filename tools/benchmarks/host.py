"""A process that holds one model, and times the doors that are called from Python.

It serves tritonbind, NVIDIA's package (they share an API) or the bare library. A line of JSON on
standard input asks for a round, and a line on standard output answers.
"""

import asyncio
import collections
import contextlib
import ctypes
import functools
import gc
import importlib
import itertools
import json
import os
import runpy
import subprocess
import sys
import time

import numpy

from tools.benchmarks.models import MODELS, files, function_of, typed_functions


class Client:
    """A door sends `count` requests, and returns what `self.read` makes of each response."""

    def __init__(self, name, settings):
        self.name, self.settings, self.output = name, settings, MODELS[name].output
        self.is_stream = MODELS[name].responses > 1
        if settings["package"] is None:
            self.function, self.as_array = function_of(name), numpy.asarray
            return
        self.package = importlib.import_module(settings["package"])
        self.as_array = (
            numpy.from_dlpack if settings["package"] == "tritonserver" else numpy.asarray
        )
        self.server = self.package.Server(**settings["options"]).start(wait_until_ready=True)
        model, batch = MODELS[name], {"max_batch_size": MODELS[name].max_batch_size}
        if model.kind == "function":
            self.server.add_model(name, function_of(name), **settings["tensors"], **batch)
        elif model.kind == "typed":
            typed = typed_functions(function_of(name))[next(iter(model.inputs(model.sample)))]
            self.server.add_model(self.package.model(name=name, **batch)(typed))
        self.model = self.server.model(name)

    def infer(self, inputs, count, in_flight):
        model, read, output = self.model, self.read, self.output
        pending, answers = collections.deque(), []
        for submitted in range(count + in_flight - 1):
            if submitted < count:
                pending.append(model.infer(inputs=inputs))
            if submitted < in_flight - 1:
                continue
            if self.is_stream:
                answers += [
                    read(each.outputs[output]) for each in pending.popleft() if each.outputs
                ]
            else:
                answers.append(read(next(pending.popleft()).outputs[output]))
        return answers

    def lent(self, inputs, count, in_flight):
        lent = {name: self.package.Tensor.from_object(array) for name, array in inputs.items()}
        return self.infer(lent, count, in_flight)

    def asyncio(self, inputs, count, in_flight):
        model, read, output = self.model, self.read, self.output

        async def unary(requests):
            return [
                read((await anext(model.async_infer(inputs=inputs))).outputs[output])
                for _ in requests
            ]

        async def stream(requests):
            return [
                read(each.outputs[output])
                for _ in requests
                async for each in model.async_infer(inputs=inputs)
                if each.outputs
            ]

        return _in_tasks(stream if self.is_stream else unary, count, in_flight)

    def map(self, inputs, count, in_flight):
        responses = self.model.map(itertools.repeat(inputs, count), in_flight)
        return [self.read(each.outputs[self.output]) for each in responses]

    def async_map(self, inputs, count, in_flight):
        async def task(requests):
            responses = self.model.async_map((inputs for _ in requests), in_flight)
            return [self.read(each.outputs[self.output]) async for each in responses]

        return _in_tasks(task, count, 1)

    def typed(self, inputs, count, in_flight):
        """One call at a time is `infer`, and more are tasks."""
        model, read, output = self._typed_model, self.read, self.output

        async def unary(requests):
            return [read(getattr(await model.async_infer(**inputs), output)) for _ in requests]

        async def stream(requests):
            streams = (model.async_infer(**inputs) for _ in requests)
            return [read(getattr(each, output)) for one in streams async for each in one]

        if in_flight > 1:
            return _in_tasks(stream if self.is_stream else unary, count, in_flight)
        calls = (model.infer(**inputs) for _ in range(count))
        responses = itertools.chain.from_iterable(calls) if self.is_stream else calls
        return [read(getattr(each, output)) for each in responses]

    @functools.cached_property
    def _typed_model(self):
        options, path = self.settings["options"], files() / f"typed_{os.getpid()}.py"
        command = [sys.executable, "-m", "tritonbind", "types", options["model_repository"]]
        command += ["-o", path, "--backend-directory", options["backend_directory"]]
        subprocess.run(command, check=True)
        models = runpy.run_path(str(path))["Models"](self.server)
        return getattr(models, self.name.replace("-", "_"))

    def c(self, inputs, count, in_flight):
        run = ctypes.CDLL(self.settings["c_loop"]).Run
        run.argtypes = [ctypes.c_void_p] * 5 + [ctypes.c_int64] * 3
        data = inputs["INPUT0"]
        answers = numpy.zeros(count * MODELS[self.name].responses, numpy.float32)
        target = self.package._runtime.open_library(), self.server._ptr(), self.name.encode()
        run(*target, data.ctypes.data, answers.ctypes.data, len(data), count, in_flight)
        return answers

    def call(self, inputs, count, in_flight):
        return [self.read(self.function(**inputs)) for _ in range(count)]

    def batch(self, inputs, count, in_flight):
        stacked = {name: numpy.repeat(array, in_flight, 0) for name, array in inputs.items()}
        results = (self.function(**stacked) for _ in range(count // in_flight))
        return [self.read(row) for result in results for row in result]

    def load(self, inputs, count, in_flight):
        answers = []
        for _ in range(count):
            self.server.unload(self.name, wait_until_unloaded=True, polling_interval=0.001)
            self.model = self.server.load(self.name)
            answers += self.infer(inputs, 1, 1)
        return answers

    def codec(self, inputs, count, in_flight):
        tensors = (self.package.Tensor.from_bytes_array(inputs["INPUT0"]) for _ in range(count))
        return [float(tensor.to_bytes_array()[-1]) for tensor in tensors]

    def round(self, door, floats, count, in_flight, whole):
        """Keep the answers, or only the last value of each, and return the times."""
        as_array, inputs = self.as_array, _inputs(self.name, floats)
        if whole:
            self.read = lambda tensor: as_array(tensor).flatten()
        else:
            self.read = lambda tensor: as_array(tensor).item(-1)
        caller, start = time.thread_time(), time.perf_counter()
        self.answers = getattr(self, door)(inputs, count, in_flight)
        return {"wall": time.perf_counter() - start, "caller": time.thread_time() - caller}


@functools.cache
def _inputs(name, floats):
    return MODELS[name].inputs(floats)


def _in_tasks(task, count, tasks):
    async def main():
        return await asyncio.gather(*(task(range(count // tasks)) for _ in range(tasks)))

    return list(itertools.chain.from_iterable(asyncio.run(main())))


def main():
    # Triton and models may print, so replies go through a descriptor of their own.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    settings = json.loads(sys.stdin.readline())
    with contextlib.ExitStack() as stack:
        client, ports = Client(sys.argv[1], settings), {}
        if settings["package"]:
            stack.callback(client.server.stop)
        if settings["serves"]:
            from tritonbind.serve import Endpoints

            grpc_port = None if "t" in sys.abiflags else 0  # grpcio needs the GIL.
            endpoints = Endpoints(client.server, http_port=0, grpc_port=grpc_port, metrics_port=0)
            stack.enter_context(endpoints)
            ports = {"http": endpoints.http_port, "grpc": endpoints.grpc_port}
            gc.freeze()  # As `tritonbind serve` does.
        print(json.dumps(ports), file=replies)
        for line in sys.stdin:
            request = json.loads(line)
            if "save" in request:
                numpy.save(request["save"], client.answers)
                del client.answers
            print(json.dumps({} if "save" in request else client.round(**request)), file=replies)


if __name__ == "__main__":
    main()
