"""What a debugger or a notebook shows of `capi`, and what is refused that a checker may miss."""

import ast
import functools
import inspect
import pydoc
import typing
from pathlib import Path

import numpy
import pytest

import tritonbind
from tests.capi.client import allocate, infer, make_request, make_trace
from tritonbind import capi

STUB = ast.parse(Path(capi.__file__).with_suffix(".pyi").read_text())
ENUMS = [each for each in vars(capi).values() if hasattr(each, "__members__")]


def stub_functions():
    """Each plain function and method of the stubs, with what it is at run time."""
    for node in STUB.body:
        owner = getattr(capi, node.name) if isinstance(node, ast.ClassDef) else capi
        for each in [node] if owner is capi else node.body:
            if isinstance(each, ast.FunctionDef) and each.name not in ("__enter__", "__exit__"):
                marks = {ast.unparse(mark).partition("(")[0] for mark in each.decorator_list}
                if marks <= {"deprecated"}:
                    yield each, getattr(owner, each.name)


def test_every_signature_is_that_of_the_stubs():
    functions = list(stub_functions())
    assert len(functions) > 120
    for declared, function in functions:
        for argument in declared.args.args + declared.args.kwonlyargs:
            argument.annotation = None
        assert str(inspect.signature(function)) == f"({ast.unparse(declared.args)})"


def test_classes_and_bound_methods_have_signatures(server):
    assert str(inspect.signature(capi.InferenceRequest)) == "(server, model_name, model_version=-1)"
    assert str(inspect.signature(server.stop)) == "(*, cancel=False)"
    assert str(inspect.signature(capi.InferenceTrace)) == (
        "(level, parent_id, activity_fn, *args, **kwargs)"
    )
    assert capi.Message.__doc__ == "A JSON document."
    is_ready = server.model_is_ready
    assert is_ready(model_name="identity")
    assert (is_ready.__name__, is_ready.__module__) == ("model_is_ready", "tritonbind.capi")
    assert "Whether a model can take requests." in is_ready.__doc__
    assert "Whether a model can take requests." in pydoc.render_doc(capi.Server)


def test_generic_types_can_be_subscripted_at_run_time():
    assert typing.get_origin(capi.ResponseAllocator[int, str]) is capi.ResponseAllocator
    assert "int" in repr(capi.InferenceResponseCompleteFn[int] | None)


@pytest.mark.parametrize("enum", ENUMS)
def test_each_member_shows_its_name_and_is_explained(enum):
    for name, member in enum.__members__.items():
        assert repr(member) == f"{enum.__name__}.{name}"
        assert member.__doc__.endswith(".")
        assert member.__doc__.lower() != f"{name.lower()}."


def test_combined_flags_show_both_names():
    shown = repr(capi.RequestFlag(3))
    assert set(shown.removeprefix("RequestFlag.").split("|")) == {"SEQUENCE_START", "SEQUENCE_END"}


def test_an_error_outside_map_has_no_row():
    assert capi.NotFoundError("no such model").row is None


@pytest.mark.parametrize(
    "use",
    [
        lambda request, wrong: setattr(request, "flags", wrong),
        lambda request, wrong: request.add_input("INPUT1", wrong, [1]),
        lambda request, wrong: request.append_input_data("INPUT0", b"", memory_type=wrong),
        lambda _, wrong: capi.data_type_string(wrong),
        lambda _, wrong: tritonbind.Tensor.from_object([1], wrong),
        lambda _, wrong: capi.InferenceTrace(wrong, 0, None, None, None),
        lambda _, wrong: setattr(capi.BufferAttributes(), "memory_type", wrong),
        lambda _, wrong: setattr(
            tritonbind.Tensor.from_dlpack(numpy.ones(1, "u1")), "data_type", wrong
        ),
    ],
)
@pytest.mark.parametrize("wrong", [capi.ResponseCompleteFlag.FINAL, capi.LogLevel.ERROR])
def test_a_member_of_another_enum_is_refused(server, use, wrong):
    with pytest.raises(TypeError, match=type(wrong).__name__):
        use(make_request(server), wrong)


def test_a_callback_cannot_return_a_member_of_another_enum(server):
    allocator = capi.ResponseAllocator(lambda *_: (bytearray(12), None, capi.LogLevel.INFO, 0))
    with pytest.raises(capi.TritonError, match=r"memory_type.*LogLevel"):
        infer(server, allocator=allocator).throw_if_response_error()


def test_plain_integers_stand_for_members(server):
    request = make_request(server)
    request.flags = numpy.uint8(2)
    assert request.flags is capi.RequestFlag.SEQUENCE_END
    assert capi.data_type_string(int(capi.DataType.FP32)) == "FP32"


class Handler:
    async def __call__(self, *_): ...

    async def stream(self, *_):
        yield

    def generate(self, *_):
        yield


@pytest.mark.parametrize(
    "deferred",
    [
        Handler.__call__,
        Handler(),
        Handler().stream,
        Handler().generate,
        functools.partial(Handler()),
    ],
)
def test_a_callback_whose_body_would_never_run_is_refused(server, deferred):
    request = make_request(server)
    for name, give in {
        "response_fn": lambda: request.set_response_callback(None, None, deferred),
        "request_release_fn": lambda: request.set_release_callback(deferred),
        "release_fn": lambda: capi.ResponseAllocator(allocate, deferred),
        "activity_fn": lambda: make_trace(deferred),
    }.items():
        with pytest.raises(TypeError, match=f"^{name} must be a plain function.*call_soon_thread"):
            give()


@pytest.mark.parametrize("plain", [print, [].append, Handler, functools.partial(allocate)])
def test_other_callables_are_taken(server, plain):
    assert make_request(server).set_release_callback(plain) is None
