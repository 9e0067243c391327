"""`@tritonbind.model` and `Server.add_model`. tests/serve/test_api.py has the types at work."""

import dataclasses
import threading
from collections.abc import Callable, Iterator
from typing import Annotated, Literal, NewType

import numpy as np
import pydantic
import pytest
from numpy.typing import NDArray

import tritonbind
from tests.support import run_script
from tritonbind import model


def output(served, **inputs):
    return served.infer(inputs=inputs).result().outputs["output"].as_numpy().tolist()


def test_what_is_decorated_stays_as_it_was():
    def greet(name: str) -> str:
        return f"hello {name}"

    assert model(greet) is model(name="other")(greet) is greet
    assert greet("x") == "hello x"


class Opaque:
    pass


@dataclasses.dataclass
class Holder:
    inner: list[Opaque]


@pytest.mark.parametrize(
    ("hint", "cause"),
    [
        (None, "no type annotation"),
        (Opaque, "Opaque"),
        (Holder, "Opaque"),
        (Callable[[], int], "Callable"),
        ("Undefined", "Undefined"),
        (np.ndarray, r"NDArray\[numpy.float32\]"),
        (NDArray[np.object_], "a type of numbers"),
        (Iterator[int], "Iterator"),
    ],
)
def test_a_type_that_cannot_be_served_is_an_error_at_once(hint, cause):
    def function(good: int, bad) -> int: ...

    if hint is not None:
        function.__annotations__["bad"] = hint
    with pytest.raises(TypeError, match=f"parameter 'bad' of model 'function' cannot .*{cause}"):
        model(function)


def test_other_mistakes_in_a_declaration():
    def plain(x: int) -> int: ...
    def no_result(x: int): ...
    def variadic(*x: int) -> int: ...
    def yields(x: int) -> int:
        yield x

    class NeedsArguments:
        def __init__(self, path): ...
        def __call__(self, x: int) -> int: ...

    for options, target, message in [
        ({}, no_result, "the result of model 'no_result'"),
        ({}, variadic, "parameter 'x' .* variadic"),
        ({}, yields, "must be an Iterator"),
        ({}, Opaque, "needs a method __call__"),
        ({}, NeedsArguments, "built with no arguments"),
        ({}, "name", "a function or a class"),
        ({"max_batch_size": 2}, plain, "parameter 'x' .* must be a list"),
        ({"examples": {"x": 1}}, plain, "a list of dicts"),
        ({"timeout": 0}, plain, "above 0"),
        ({"version": 0}, plain, "version"),
    ]:
        with pytest.raises((TypeError, ValueError, tritonbind.InvalidArgumentError), match=message):
            model(**options)(target)
    with pytest.raises(Exception, match="only in a model"):
        tritonbind.call("other")


def test_add_model_takes_a_typed_model_alone(server):
    def plain(x: int) -> int: ...

    with pytest.raises(TypeError, match=r"@tritonbind\.model"):
        server.add_model(plain)
    with pytest.raises(TypeError, match="options of a typed model"):
        server.add_model(model(plain), max_batch_size=2)


def test_numbers_text_and_arrays_are_ordinary_tensors(server):
    @model
    def kinds(
        a: NewType("Count", int),
        b: list[Annotated[float, pydantic.Field(gt=0)]],
        c: Literal["x"],
        d: np.ndarray[tuple[int, Literal[3]], np.dtype[np.float16]],
        e: dict[str, int],
        f: bool | None = pydantic.Field(None, description="a switch"),
    ) -> NDArray[np.uint8]: ...

    metadata = server.add_model(kinds).metadata()
    tensors = [(each["datatype"], each["shape"]) for each in metadata["inputs"]]
    assert tensors == [
        ("INT64", [1]),
        ("FP64", [-1]),
        ("BYTES", [1]),
        ("FP16", [-1, 3]),
        ("BYTES", [1]),
        ("BOOL", [1]),
    ]
    assert metadata["outputs"] == [{"name": "output", "datatype": "UINT8", "shape": [-1]}]


def test_a_pydantic_model_may_hold_arrays_and_want_unknown_members(server):
    class Image(pydantic.BaseModel, arbitrary_types_allowed=True):
        pixels: NDArray[np.uint8]
        scale: int = 2

    class Open(pydantic.BaseModel, extra="allow"):
        known: int = 0

    @model
    def scaled(image: Image, more: Open) -> Image:
        return Image(pixels=image.pixels * image.scale, scale=more.model_extra["x"])

    answer = output(server.add_model(scaled), image='{"pixels": [[1]]}', more='{"x": 7}')
    assert answer == [b'{"pixels":[[2]],"scale":7}']


def test_a_default_is_not_shared_between_requests(server):
    @model
    def grow(items: list[int] = []) -> int:  # noqa: B006
        items.append(1)
        return len(items)

    served = server.add_model(grow)
    assert output(served) == output(served) == [1]


def test_a_class_is_built_once_for_each_instance_and_warmed_up(server):
    built, together = [], threading.Barrier(2, timeout=30)

    @model(instance_count=2, examples=[{"waits": False}])
    class Counter:
        def __init__(self):
            built.append(self)
            self.calls = 0

        def __call__(self, waits: bool) -> int:
            self.calls += 1
            if waits:
                together.wait()
            return self.calls

    served = server.add_model(Counter)
    assert [each.calls for each in built] == [1, 1]
    pending = [served.infer(inputs={"waits": True}) for _ in range(2)]
    assert [each.result().outputs["output"].as_numpy()[0] for each in pending] == [2, 2]
    assert len(built) == 2


def test_a_replacement_that_fails_its_examples_does_not_go_live(server):
    def divider(version, by, example=6):
        @model(name="divide", version=version, examples=[{"x": example}])
        def divide(x: int) -> int:
            return x / by

        return divide

    served = server.add_model(divider(7, by=2))
    for broken, cause in [
        (divider(7, by=0), "ZeroDivisionError"),
        (divider(8, by=0), "ZeroDivisionError"),
        (divider(8, by=4), "its result is wrong"),
        (divider(8, by=1, example="six"), "x: Input should be a valid integer"),
    ]:
        with pytest.raises(tritonbind.TritonError, match=rf"examples\[0\].*{cause}"):
            server.add_model(broken)
        assert (served.metadata()["versions"], output(served, x=6)) == (["7"], [3])
    server.add_model(divider(2, by=3))
    assert served.infer(inputs={"x": 6}).result().model.version == 2
    assert output(served, x=6) == [2]


def test_a_batch_must_get_a_row_for_each_request(server):
    @model(max_batch_size=2)
    def short(x: list[int]) -> list[int]:
        return x[1:]

    with pytest.raises(tritonbind.InternalError, match="0 rows for a batch of 1"):
        output(server.add_model(short), x=1)


def test_a_model_that_calls_itself_is_told_so(server):
    @model
    def again(x: int) -> int:
        return tritonbind.call("again", x=x)

    with pytest.raises(tritonbind.UnsupportedError, match="would wait for itself"):
        server.add_model(again).infer(inputs={"x": 1}).result(timeout=30)


def test_a_scripts_own_model_runs_in_a_worker_and_importing_stays_light():
    finished = run_script("""
        import dataclasses, os, sys, tritonbind
        assert "pydantic" not in sys.modules

        @dataclasses.dataclass
        class Point:
            x: int

        @tritonbind.model(examples=[{"point": Point(1)}])
        def where(point: Point) -> int:
            return os.getpid() * point.x

        with tritonbind.Server(python_backend="worker") as server:
            response = server.add_model(where).infer(inputs={"point": '{"x": 1}'}).result()
            print(response.outputs["output"].as_numpy()[0] not in (0, os.getpid()))
    """)
    assert finished.stdout == "True\n"
