"""What is compared with what, and the ratio that each row aims at."""

import itertools
from typing import NamedTuple

from tools.benchmarks.doors import DOORS
from tools.benchmarks.models import LARGE, LARGE_AS_TEXT, MODELS, SMALL
from tools.benchmarks.stacks import OWN

MATRIX = "matrix"
PACKAGE, BACKEND, PROGRAM = "NVIDIA's package", "NVIDIA's backend", "NVIDIA's program"
BARE = "the bare library"


class Side(NamedTuple):
    model: str
    door: str
    in_flight: int
    floats: int = SMALL
    stack: str = OWN


class Aim(NamedTuple):
    form: str = "speed"  # The peer's time over ours; "cost" is the inverse, "extra" the difference.
    must: float | None = None
    goal: float | None = None
    clock: str = "wall"  # Or "cpu", of the whole tree of processes, or "caller", of its thread.


class Row(NamedTuple):
    table: str
    own: Side
    peers: list[Side]
    aim: Aim = Aim()
    rounds: int = 5
    seconds: float = 0.15  # Of one side's turn.

    @property
    def key(self):
        size = "small" if self.own.floats == SMALL else "large"
        return f"{self.table}/{self.own.model}/{self.own.door}/{size}/{self.own.in_flight}"


def row(table, own, *changes, aim=Aim(), **effort):  # noqa: B008
    """Each peer is our own side, with some of it changed."""
    return Row(table, own, [own._replace(**each) for each in changes], aim, **effort)


def on(stack, **changes):
    return {"stack": stack, **changes}


CALL, C_LOOP = on(BARE, door="call", in_flight=1), {"door": "c"}


def _web():
    alone = [on(name, door="predict") for name in ("FastAPI", "LitServe", "mosec")]
    batching = [on(f"{name}, batching", door="predict") for name in ("LitServe", "mosec")]
    for name, door in ("function", "generate"), ("typed-function", "api"), ("minilm", "api"):
        effort = {"seconds": 0.3 if name == "minilm" else 0.15}
        twin = {"model": name.removeprefix("typed-")}
        for in_flight, peers, goal in (1, alone, None), (32, alone + batching, 2):
            own, peers = Side(name, door, in_flight), [each | twin for each in peers]
            yield row("web", own, *peers, aim=Aim("speed", 1, goal), **effort)
    for name, must in ("typed-function", 1), ("scikit-learn", 3):
        fastapi = on("FastAPI", door="predict", model=name.removeprefix("typed-"))
        yield row("fastapi", Side(name, "api", 32), fastapi, aim=Aim("speed", must))
        yield row("fastapi", Side(name, "api", 32, LARGE_AS_TEXT), fastapi)


def _program():
    def beside_program(side, must=None, goal=None):
        return row("program", side, on(PROGRAM), aim=Aim("speed", must, goal, "cpu"))

    for door in "binary", "json":
        yield beside_program(Side("worker", door, 32), 1.3, 2)
        yield beside_program(Side("worker", door, 1), 1, 2)
    for in_flight, floats in (32, SMALL), (1, SMALL), (32, LARGE):
        yield beside_program(Side("worker", "grpc", in_flight, floats), 0.7, 1)


def _client():
    yield row("client", Side("native", "infer", 64), on(PACKAGE))
    yield row("client", Side("native", "infer", 1), on(PACKAGE))
    yield row("client", Side("native", "asyncio", 64), on(PACKAGE), aim=Aim("speed", 11, 20))
    yield row("client", Side("native", "map", 64), on(PACKAGE, door="infer"))
    for door in "infer", "asyncio":
        yield row("client", Side("native-stream", door, 1), on(PACKAGE))
    for door in "infer", "lent":
        yield row("client", Side("native", door, 1, 16 * LARGE), on(PACKAGE, door="infer"))
    yield row("client", Side("text", "codec", 1, 100_000), on(PACKAGE))


def _workers():
    yield row("workers", Side("worker", "infer", 1), on(BACKEND), aim=Aim("speed", 1))
    yield row("workers", Side("worker", "infer", 64), on(BACKEND), aim=Aim("speed", 2.5))
    yield row("workers", Side("worker", "infer", 64, 1024), on(BACKEND))  # An embedding's size.
    yield row("workers", Side("worker", "infer", 1, LARGE), on(BACKEND))
    yield row("workers", Side("worker", "load", 1), on(BACKEND), rounds=2)
    yield row("workers", Side("in-process", "infer", 64), on(BACKEND, model="worker"))


def _floor():
    yield row("floor", Side("native", "map", 64), C_LOOP, aim=Aim("cost", 1.3, 1.1))
    for door in "async_map", "infer", "asyncio":
        yield row("floor", Side("native", door, 64), C_LOOP, aim=Aim("cost"))
    yield row("floor", Side("native-stream", "infer", 1), C_LOOP, aim=Aim("cost"))
    full_batches = on(BARE, door="batch", in_flight=256)
    yield row("floor", Side("busy-function", "map", 512), full_batches, aim=Aim("cost"))
    for name, in_flight in itertools.product(("onnx", "torch", "trees"), (1, 32)):
        aim = Aim("speed", 5) if name == "trees" and in_flight > 1 else Aim("extra", 30)
        yield row("floor", Side(name, "infer", in_flight), CALL, aim=aim)
    for in_flight in 32, 1:
        over_http = Side("worker", "binary", in_flight)
        yield row("floor", over_http, on("uvicorn alone"), aim=Aim("cost", clock="cpu"))
    for in_flight, floats in (32, SMALL), (1, SMALL), (32, LARGE):
        over_grpc = Side("worker", "grpc", in_flight, floats)
        yield row("floor", over_grpc, on("grpcio alone"), aim=Aim("cost", clock="cpu"))
    for name in "minilm-onnx", "transformer":
        batch = Side(name, "infer", 1, 8 * SMALL)
        yield row("floor", batch, CALL, aim=Aim("speed", 0.95), seconds=0.3)
    yield row("floor", Side("minilm-onnx", "infer", 32), CALL, seconds=0.3)


def _own():
    as_infer = Aim("cost", 1.2, 1, "cpu")
    for name, door in ("function", "generate"), ("function", "api"), ("typed-function", "api"):
        yield row("own", Side(name, door, 32), {"door": "json"}, aim=as_infer)
    as_function = Aim("cost", 1.3, 1, "cpu")
    yield row("own", Side("onnx", "json", 32), {"model": "function"}, aim=as_function)
    typed = {"aim": Aim("extra", 2, None, "caller"), "rounds": 41, "seconds": 0.015}
    yield row("own", Side("native", "typed", 1), {"door": "infer"}, **typed)
    many, fewer = Side("1000-tensors", "infer", 1, 1000 * SMALL), {"model": "100-tensors"}
    yield row("own", many, fewer | {"floats": 100 * SMALL}, aim=Aim("cost", goal=10))
    yield row("own", Side("native", "infer", 10_000), {"in_flight": 1000}, aim=Aim("cost"))
    yield row("own", Side("long-stream", "infer", 1), {"model": "native-stream"}, aim=Aim("cost"))
    yield row("own", Side("busy-twice", "infer", 32), {"model": "busy"})


_PYTHON_MODELS = ["function", "typed-function", "worker", "in-process"]
MATRIX_MODELS = ["native", *_PYTHON_MODELS, "onnx", "torch", "trees", "ensemble", "stream"]
_NETWORK = ["json", "binary", "generate", "api", "grpc"]
MATRIX_DOORS = ["infer", "asyncio", "map", "typed", "shell", *_NETWORK]


def _matrix_peer(name, door, in_flight):
    """The best peer that runs here, or None where the door does not take such a model."""
    model = MODELS[name]
    if model.is_added and door in ("typed", "shell"):
        return None
    if model.responses > 1 and door in ("map", "shell", "json", "binary"):
        return None
    twin = "worker" if name in _PYTHON_MODELS else name
    if door == "shell":
        return {"door": "map"}
    if door in ("generate", "api") and (model.file or model.is_added):
        return on("FastAPI", door="predict", model=name.removeprefix("typed-"))
    if door in _NETWORK:
        return on(PROGRAM, model=twin, door="generate" if door == "api" else door)
    if model.file:
        return CALL
    plain = "asyncio" if door == "asyncio" or (door == "typed" and in_flight > 1) else "infer"
    return on(PACKAGE if name == "native" else BACKEND, model=twin, door=plain)


def _matrix():
    for name, door, in_flight in itertools.product(MATRIX_MODELS, MATRIX_DOORS, (1, 32)):
        if peer := _matrix_peer(name, door, in_flight):
            large = LARGE_AS_TEXT if name in ("stream", "trees") else DOORS[door].large
            for floats in SMALL, large:
                own = Side(name, door, in_flight, floats)
                # Each turn opens its connections anew, and must be long enough to hide that.
                seconds = 0.1 if door in _NETWORK and in_flight > 1 else 0.03
                yield row(MATRIX, own, peer, aim=Aim(clock="cpu"), rounds=3, seconds=seconds)


ROWS = [*_web(), *_program(), *_client(), *_workers(), *_floor(), *_own(), *_matrix()]
