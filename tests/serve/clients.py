"""Ways to ask a server that has `http_port` and `grpc_port`."""

import contextlib
import http.client
import json
import queue
import socket
from typing import NamedTuple

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

FREE_PORTS = {"http_port": 0, "grpc_port": 0, "metrics_port": 0}
MODULES = {"http": tritonclient.http, "grpc": tritonclient.grpc}
PATIENCE = 30
X = np.array([0.5, -2, 7], np.float32)


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body)

    @property
    def error(self):
        return self.json()["error"]

    def events(self):
        *events, rest = self.body.decode().split("\n\n")
        assert not rest
        return [json.loads(event.removeprefix("data: ")) for event in events]


def begin(port, path, body=None, headers=None, method=None):
    """Send a request. A body makes it a POST, and a dict is sent as JSON."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    connection.putrequest(method or ("GET" if body is None else "POST"), path, True, True)
    body = json.dumps(body).encode() if isinstance(body, dict) else body or b""
    for name, value in {
        "Host": "localhost",
        "Content-Length": len(body),
        **(headers or {}),
    }.items():
        connection.putheader(name, value)
    connection.endheaders(body)
    return connection


def finish(connection):
    with contextlib.closing(connection):
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read())


def ask(target, path, body=None, headers=None, method=None):
    return finish(begin(target.http_port, path, body, headers, method))


def json_request(data=(0.5, -2, 7), datatype="FP32", shape=None, **members):
    shape = [len(data)] if shape is None else shape
    first = {"name": "INPUT0", "datatype": datatype, "shape": shape, "data": data}
    return {"inputs": [first], **members}


def infer(target, model="identity", headers=None, **members):
    return ask(target, f"/v2/models/{model}/infer", json_request(**members), headers)


def failure(call, *arguments, **options):
    """The status and the message of what a tritonclient method raises."""
    with pytest.raises(InferenceServerException) as caught:
        call(*arguments, **options)
    return caught.value.status().removeprefix("StatusCode."), caught.value.message()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def connect(target, protocol, **options):
    port = getattr(target, f"{protocol}_port")
    return MODULES[protocol].InferenceServerClient(f"127.0.0.1:{port}", **options)


def inputs(protocol, *arrays, **options):
    made = []
    for number, array in enumerate(arrays or [X]):
        datatype = np_to_triton_dtype(array.dtype)
        made.append(MODULES[protocol].InferInput(f"INPUT{number}", list(array.shape), datatype))
        made[-1].set_data_from_numpy(array, **options)
    return made


class Stream:
    """A gRPC stream of tritonclient's, whose results and errors are read in order."""

    def __init__(self, target, headers=None):
        self.client = connect(target, "grpc")
        self._results = queue.SimpleQueue()
        self.client.start_stream(
            lambda result, error: self._results.put(result or error), headers=headers
        )

    def send(self, model, array=X, **options):
        self.client.async_stream_infer(model, inputs("grpc", array), **options)

    def take(self, count=None):
        if count is None:
            return self._results.get(timeout=PATIENCE)
        return [self.take() for _ in range(count)]

    def take_rest(self):
        """Send no more, and read until the server ends the stream."""
        self.client.stop_stream()
        return self.take(self._results.qsize())

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.client.stop_stream(cancel_requests=True)
        self.client.close()
