"""Short ways to drive `capi`, for the tests and for the scripts that they run."""

import json
import queue
import threading

import numpy

from tests import support
from tritonbind import capi

FINAL = capi.ResponseCompleteFlag.FINAL
TIMEOUT = 20


def floats(*values):
    return numpy.array(values or (1, 2, 3), numpy.float32)


def make_options(*models, repository=None, python_backend=None):
    """Options for a quiet server in explicit mode, which starts with `models`."""
    options = capi.ServerOptions()
    options.set_model_repository_path(repository or support.model_repository())
    options.set_backend_directory(support.backend_directory(python_backend))
    options.set_model_control_mode(capi.ModelControlMode.EXPLICIT)
    options.set_pinned_memory_pool_byte_size(0)
    options.set_gpu_metrics(False)
    options.set_cpu_metrics(False)
    options.set_metrics_interval(100)  # Triton's exit waits for half of it.
    options.set_log_info(False)
    options.set_log_warn(False)
    options.set_exit_timeout(10)
    for model in models:
        options.set_startup_model(model)
    return options


def start(*models, **keywords):
    return capi.Server(make_options(*models, **keywords))


def make_request(server, model="identity", data=None, **parameters):
    """A request with one FP32 input and no callbacks."""
    data = floats() if data is None else data
    request = capi.InferenceRequest(server, model)
    request.add_input("INPUT0", capi.DataType.FP32, data.shape)
    request.append_input_data("INPUT0", data)
    for key, value in parameters.items():
        setter = request.set_string_parameter if type(value) is str else request.set_int_parameter
        setter(key, value)
    return request


class Inbox:
    """Receives the callbacks of a request. It does not hold the request."""

    def __init__(self, request, allocator=None, allocator_userp=None):
        self.responses = responses = queue.SimpleQueue()
        self.releases = releases = threading.Semaphore(0)
        request.set_release_callback(lambda *_: releases.release())
        request.set_response_callback(
            allocator, allocator_userp, lambda response, flags, _: responses.put((response, flags))
        )

    def next(self):
        return self.responses.get(timeout=TIMEOUT)

    def wait_for_release(self):
        assert self.releases.acquire(timeout=TIMEOUT), "the request was not released"

    def all(self):
        """The responses still to come of one submission, once it has been released."""
        responses, flags = [], 0
        while not flags & FINAL:
            response, flags = self.next()
            responses += [response] if response else []
        self.wait_for_release()
        return responses

    def one(self):
        (response,) = self.all()
        return response


def submit(server, request, allocator=None, trace=None):
    inbox = Inbox(request, allocator)
    server.infer_async(request, trace)
    return inbox


def infer(server, model="identity", data=None, *, allocator=None, trace=None, **parameters):
    return submit(server, make_request(server, model, data, **parameters), allocator, trace).one()


def values(response, name="OUTPUT0"):
    response.throw_if_response_error()
    outputs = map(response.output, range(response.output_count))
    return {output.name: numpy.asarray(output).tolist() for output in outputs}[name]


def parameters(response):
    triples = map(response.parameter, range(response.parameter_count))
    return {name: value for name, _, value in triples}


def parsed(message):
    return json.loads(message.serialize_to_json())


def allocate(allocator, name, byte_size, memory_type, memory_type_id, userp):
    """An alloc_fn."""
    return bytearray(byte_size), name, capi.MemoryType.CPU, 0


def make_trace(activity_fn=None, release_fn=None, userp=None):
    level = capi.InferenceTraceLevel.TIMESTAMPS
    return capi.InferenceTrace(level, 0, activity_fn, release_fn, userp)
