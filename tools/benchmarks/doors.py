"""The table of doors: the ways in which a request reaches a model.

A door is opened for one side of a row. It checks one whole answer, and then gives a function that
sends a number of requests and returns their times. Wrong answers raise.
"""

import contextlib
import functools
import json
import re
import struct
import subprocess
import time
import urllib.request
from collections.abc import Callable
from typing import NamedTuple

import grpc
import numpy

from tools.benchmarks import web_peers
from tools.benchmarks.models import LARGE, LARGE_AS_TEXT, MODELS, files
from tools.benchmarks.repository import DATA_TYPES, expected, repository
from tools.benchmarks.stacks import PATIENCE, backends, started
from tritonbind.config._protos import message_class

_LENGTH = "inference-header-content-length"
_JSON = {"content-type": "application/json"}


def _check(side, answers, requests=1):
    """An answer is a whole output, or its last value."""
    answers, right = numpy.asarray(answers), expected(side.model, side.floats).ravel()
    if len(answers) != requests * MODELS[side.model].responses:
        raise AssertionError(f"{len(answers)} answers came for {requests} requests")
    answers = answers.reshape(len(answers), -1)
    right = right[-1:] if answers.shape[1] == 1 else right
    if not numpy.allclose(answers, right.astype(answers.dtype), rtol=1e-4, atol=1e-4):
        raise AssertionError(f"the answers were {answers}, and not {right}")


def _timed(process, work):
    before = process.cpu_seconds()
    times = work()
    return times | {"cpu": process.cpu_seconds() - before}


@contextlib.contextmanager
def _in_process(side, run):
    process, path = run.process(side), files() / "answers.npy"

    def send(count, in_flight=side.in_flight, whole=False):
        request = {"floats": side.floats, "count": count, "in_flight": in_flight, "whole": whole}
        times = _timed(process, lambda: process.ask(door=side.door, **request))
        process.ask(save=str(path))
        _check(side, numpy.load(path), count)
        return times

    send(1, 1, whole=True)
    yield send


@contextlib.contextmanager
def _shell(side, run):
    """The command reads one line for ever, and rests whenever its output is not read."""
    command = [
        run.python(side),
        "-m",
        "tritonbind",
        "infer",
        repository(side.model, False),
        side.model,
    ]
    command += ["--requests=-", "--json", f"--concurrency={side.in_flight}"]
    command += [f"--backend-directory={backends(False)}"]
    with (
        started(["yes", _by_name(side)], stdin=subprocess.DEVNULL) as lines,
        started(command, stdin=lines.popen.stdout) as process,
        contextlib.closing(process.popen.stdout) as output,
    ):

        def read(count):
            start = time.perf_counter()
            answers = [output.readline() for _ in range(count)]
            wall = time.perf_counter() - start
            assert answers[-1], process.log()
            _check(side, [json.loads(answers[-1])["outputs"][MODELS[side.model].output]["data"]])
            return {"wall": wall}

        def send(count):
            read(side.in_flight + 2**17 // line_length)  # What was ready before the round.
            return _timed(process, lambda: read(count))

        line_length = len(output.readline()) or 2**17
        yield send


def _inputs(side):
    return MODELS[side.model].inputs(side.floats)


def _by_name(side):
    return json.dumps({name: array.tolist() for name, array in _inputs(side).items()})


def _described(name, array):
    return {"name": name, "datatype": DATA_TYPES[array.dtype.name], "shape": list(array.shape)}


class Request(NamedTuple):
    path: str
    body: bytes
    headers: dict
    read: Callable  # From a message of the reply to the output's values.


def _plain(side, path):
    output = MODELS[side.model].output
    return Request(path, _by_name(side).encode(), _JSON, lambda text: json.loads(text)[output])


def _generate(side):
    suffix = "_stream" if MODELS[side.model].responses > 1 else ""
    return _plain(side, f"/v2/models/{side.model}/generate{suffix}")


def _api(side):
    """A model with batches takes a row in each body, and several rows as an array of bodies."""
    request, model = _plain(side, f"/api/{side.model}"), MODELS[side.model]
    if not model.max_batch_size:
        return request
    ((name, rows),) = _inputs(side).items()
    bodies = [{name: row} for row in rows.tolist()]
    if len(bodies) == 1:
        return request._replace(body=json.dumps(bodies[0]).encode())
    return request._replace(
        body=json.dumps(bodies).encode(),
        read=lambda text: [each[model.output] for each in json.loads(text)],
    )


def _json(side):
    inputs = [
        _described(*each) | {"data": each[1].ravel().tolist()} for each in _inputs(side).items()
    ]
    body, path = json.dumps({"inputs": inputs}).encode(), f"/v2/models/{side.model}/infer"
    return Request(path, body, _JSON, lambda text: json.loads(text)["outputs"][0]["data"])


def _binary(side):
    ((name, array),) = _inputs(side).items()
    tensor = _described(name, array) | {"parameters": {"binary_data_size": array.nbytes}}
    text = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    size = expected(side.model, side.floats).nbytes
    return Request(
        f"/v2/models/{side.model}/infer",
        text + array.tobytes(),
        {"content-type": "application/octet-stream", _LENGTH: str(len(text))},
        lambda reply: numpy.frombuffer(reply[-size:], numpy.float32),
    )


def _grpc(side):
    ((name, array),) = _inputs(side).items()
    is_stream = MODELS[side.model].responses > 1
    message = message_class("ModelInferRequest")(
        model_name=side.model,
        inputs=[_described(name, array)],
        raw_input_contents=[array.tobytes()],
    ).SerializeToString()
    method = "ModelStreamInfer" if is_stream else "ModelInfer"

    def read(reply):
        response = message_class(f"{method}Response").FromString(reply)
        response = response.infer_response if is_stream else response
        return numpy.frombuffer(response.raw_output_contents[0], numpy.float32)

    headers = {"content-type": "application/grpc", "te": "trailers"}
    body = struct.pack(">BI", 0, len(message)) + message
    return Request(f"/inference.GRPCInferenceService/{method}", body, headers, read)


def _ask_once(protocol, address, request):
    """The messages of the reply, and the length of its body."""
    if protocol == "grpc":
        options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
        with grpc.insecure_channel(address, options) as channel:
            messages = list(channel.unary_stream(request.path)(request.body[5:], PATIENCE))
        return messages, sum(5 + len(each) for each in messages)
    asked = urllib.request.Request(f"http://{address}{request.path}", request.body, request.headers)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(asked, timeout=PATIENCE) as reply:
        body = reply.read()
    is_events = reply.headers.get_content_type() == "text/event-stream"
    return re.findall(rb"^data: (.*)", body, re.M) if is_events else [body], len(body)


@contextlib.contextmanager
def _network(make_request, side, run, protocol="http"):
    process, request = run.process(side), make_request(side)
    address = f"127.0.0.1:{process.ports[protocol]}"
    messages, length = _ask_once(protocol, address, request)
    _check(side, [request.read(each) for each in messages])
    (body := files() / f"body-{id(request)}").write_bytes(request.body)
    connections = min(4, side.in_flight) if protocol == "grpc" else side.in_flight
    command = ["h2load", f"-c{connections}", f"-m{side.in_flight // connections}", f"--data={body}"]
    command += ["--h1"] * (protocol == "http") + [f"http://{address}{request.path}"]
    command += [f"--header={name}: {value}" for name, value in request.headers.items()]

    def load(count):
        text = subprocess.check_output([*command, f"-n{count}"], text=True, timeout=PATIENCE)
        # h2load takes any gRPC status for a success. A batch may change a float's last digits.
        received = int(re.search(r"\((\d+)\) data", text)[1])
        if f"codes: {count} 2xx" not in text or abs(received / count / length - 1) > 0.02:
            raise AssertionError(f"each reply should have had {length} bytes:\n{text}")
        number, unit = re.search(r"finished in ([\d.]+)(\w+)", text).groups()
        return {"wall": float(number) * {"s": 1, "ms": 1e-3, "us": 1e-6}[unit]}

    yield lambda count: _timed(process, lambda: load(count))
    body.unlink()


class Door(NamedTuple):
    title: str
    open: Callable = _in_process  # The method of `host.Client` that has the door's name.
    large: int = LARGE


def _text_door(title, make_request):
    return Door(title, functools.partial(_network, make_request), LARGE_AS_TEXT)


DOORS = {
    "infer": Door("`infer`"),
    "lent": Door("`infer`, lending"),
    "asyncio": Door("asyncio"),
    "map": Door("`map`"),
    "async_map": Door("`async_map`"),
    "typed": Door("typed module"),
    "shell": Door("shell", _shell, LARGE_AS_TEXT),
    "json": _text_door("HTTP, JSON", _json),
    "binary": Door("HTTP, binary", functools.partial(_network, _binary)),
    "generate": _text_door("`generate`", _generate),
    "api": _text_door("`/api`", _api),
    "grpc": Door("gRPC", functools.partial(_network, _grpc, protocol="grpc")),
    "predict": _text_door("JSON", lambda side: _plain(side, web_peers.PATH)),
    "c": Door("the C API"),
    "call": Door("a call"),
    "batch": Door("full batches"),
    "load": Door("unload, load and answer"),
    "codec": Door("encode and decode"),
}
