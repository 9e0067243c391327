"""`map` and `async_map`. Most tests run on both, and on an async source."""

import asyncio
import contextlib
import itertools
import pickle
import time
import types

import numpy as np
import pytest

import tritonbind
from tests.model.test_streams import START
from tests.support import event_count, run_script, wait_until
from tritonbind import InvalidArgumentError


def rows(count=None):
    numbers = itertools.islice(itertools.count(), count)
    return ({"INPUT0": np.array([number], np.float32)} for number in numbers)


def values(responses):
    return [response.outputs["OUTPUT0"].as_numpy()[0] for response in responses]


async def as_async(rows):
    for row in rows:
        yield row


@pytest.fixture(params=["map", "async_map", "async source"])
def run(request):
    """`Model.map`, or an ordinary generator that drives `async_map`."""
    if request.param == "map":
        yield tritonbind.Model.map
        return

    def drive(responses):
        try:
            while response := loop.run_until_complete(anext(responses, None)):
                yield response
        finally:
            loop.run_until_complete(responses.aclose())

    def run(model, rows, *arguments, **options):
        source = as_async(rows) if request.param == "async source" else rows
        return drive(model.async_map(source, *arguments, **options))

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        yield run
        loop.run_until_complete(loop.shutdown_asyncgens())


@pytest.fixture(scope="module")
def held(server):
    """Row 0 is answered only after `release` is set, and a negative row fails."""
    state = types.SimpleNamespace(release=None)

    async def answer(INPUT0):
        if INPUT0[0] < 0:
            raise ValueError("negative")
        while INPUT0[0] == 0 and not state.release:
            await asyncio.sleep(0.001)
        return INPUT0

    state.model = server.add_model(
        "held", answer, inputs={"INPUT0": "FP32"}, outputs={"OUTPUT0": "FP32"}, instance_count=2
    )
    return state


@pytest.mark.parametrize(("count", "concurrency"), [(0, 64), (1, 64), (50, 1), (3000, 64), (9, 7)])
def test_responses_come_in_the_order_of_their_rows(server, run, count, concurrency):
    responses = list(run(server.model("identity"), rows(count), concurrency))
    assert values(responses) == [each.row for each in responses] == list(range(count))
    assert all(each.final and each.model.version == 1 for each in responses)


def test_responses_can_come_as_they_finish(held, run):
    held.release = False
    responses = run(held.model, rows(2), ordered=False)
    first = next(responses)
    held.release = True
    responses = [first, *responses]
    assert values(responses) == [each.row for each in responses] == [1, 0]


def test_a_late_row_keeps_its_place(held, run):
    def source():
        held.release = False
        yield from rows(2)
        time.sleep(0.05)
        held.release = True

    assert values(run(held.model, source())) == [0, 1]


def test_an_endless_source_is_read_no_further_than_needed(server, run):
    read = []
    source = (read.append(row) or row for row in rows())
    responses = run(server.model("identity"), source, 8)
    assert not read
    for taken in range(1, 500):
        next(responses)
        assert len(read) <= taken + 8
    responses.close()


@pytest.mark.parametrize("wrap", [iter, as_async])
def test_that_many_are_in_flight_and_leaving_cancels_them(server, gate, wrap):
    def waiting():
        (line,) = [
            line
            for line in server.metrics().splitlines()
            if line.startswith('nv_inference_pending_request_count{model="identity",')
        ]
        return int(line.split()[-1])

    async def main():
        model = server.model("identity")
        responses = model.async_map(wrap(rows()), 39, parameters={"gate": gate.name})
        task = asyncio.ensure_future(anext(responses))
        await asyncio.to_thread(wait_until, lambda: waiting() == 38)
        task.cancel()
        await asyncio.wait([task])

    cancelled = event_count("cancelled", "identity")
    asyncio.run(main())
    wait_until(lambda: event_count("cancelled", "identity") == cancelled + 39)


def test_dropping_the_generator_cancels_what_is_in_flight(server, gate):
    def source():
        yield from rows(3)
        # A slow source makes its rows go at once.
        time.sleep(0.01)
        yield from rows(1)
        yield None

    cancelled = event_count("cancelled", "identity")
    options = {"parameters": {"gate": gate.name}, "ordered": False, "raise_on_error": False}
    for response in server.model("identity").map(source(), **options):
        assert response.row == 4
        break
    wait_until(lambda: event_count("cancelled", "identity") == cancelled + 4)


def test_a_source_may_fill_one_buffer_again(server, run):
    def source():
        buffer = np.empty(1, np.float32)
        for buffer[0] in range(200):
            yield {"INPUT0": buffer}

    assert values(run(server.model("identity"), source())) == list(range(200))


BAD_ROWS = [
    ({"INPUT0": [-1]}, tritonbind.InternalError, "negative"),
    ({"INPUT0": ["text"]}, InvalidArgumentError, "INPUT0.*not str"),
    ({"INPUT0": np.ones(1)}, InvalidArgumentError, "FP64"),
    ({}, InvalidArgumentError, "INPUT0"),
    ([1], InvalidArgumentError, "mapping.*list"),
]


@pytest.mark.parametrize(("row", "kind", "reason"), BAD_ROWS)
def test_a_failure_names_its_row_and_is_raised_or_yielded(held, run, row, kind, reason):
    source = [{"INPUT0": [1]}, types.MappingProxyType({"INPUT0": 2}), row, {"INPUT0": [3]}]
    responses = run(held.model, source)
    assert values([next(responses), next(responses)]) == [1, 2]
    with pytest.raises(kind, match=f"(?s)^row 2: .*{reason}") as raised:
        next(responses)
    assert raised.value.row == 2 and not list(responses)

    *good, bad, last = run(held.model, source, raise_on_error=False)
    assert values([*good, last]) == [1, 2, 3]
    bad = pickle.loads(pickle.dumps(bad))
    assert (bad.row, bad.error.row, type(bad.error), bad.outputs) == (2, 2, kind, {})


def test_a_failing_source_raises_after_the_responses_to_its_rows(server, run):
    def source():
        yield from rows(20)
        raise OSError("torn file")

    responses = run(server.model("identity"), source(), raise_on_error=False)
    assert values(itertools.islice(responses, 20)) == list(range(20))
    with pytest.raises(OSError, match="torn file"):
        next(responses)


def test_options_apply_to_every_row(server, run):
    row = {"INPUT0": [1, 3], "INPUT1": [2]}
    options = {"requested_outputs": ["OUTPUT0"], "top_k": {"OUTPUT0": 1}}
    responses = run(server.model("pair"), [row] * 3, parameters={"echo": True, "a": 1}, **options)
    assert [
        (list(each.outputs), each.parameters["a"], each.classifications["OUTPUT0"][0][0].score)
        for each in responses
    ] == [(["OUTPUT0"], 1, 3)] * 3


@pytest.mark.parametrize("method", ["map", "async_map"])
@pytest.mark.parametrize(
    ("model", "arguments", "kind", "reason"),
    [
        ("identity", {"concurrency": 0}, InvalidArgumentError, "concurrency"),
        ("identity", {"concurrency": 1.5}, TypeError, "concurrency"),
        ("identity", {"ordered": "no"}, TypeError, "ordered"),
        ("identity", {"output_buffers": {}}, TypeError, "output_buffers"),
        ("identity", {"requested_outputs": ["nope"]}, InvalidArgumentError, "nope"),
        ("identity", {"rows": {"INPUT0": [1]}}, TypeError, "not one dict"),
        ("identity", {"rows": 3}, TypeError, "not iterable"),
        ("stream", {}, InvalidArgumentError, "decoupled"),
        ("absent", {}, tritonbind.TritonError, "absent"),
    ],
)
def test_bad_arguments_are_refused_at_the_call(server, method, model, arguments, kind, reason):
    with pytest.raises(kind, match=reason):
        getattr(server.model(model), method)(**{"rows": [], **arguments})


def test_an_async_source_may_wait_for_a_response(server):
    async def main():
        inbox = asyncio.Queue()

        async def source():
            yield {"INPUT0": [0]}
            while (number := await inbox.get()) < 5:
                yield {"INPUT0": [number]}
                yield {"INPUT0": [-1]}

        seen = []
        async for response in server.model("identity").async_map(source()):
            if (number := values([response])[0]) >= 0:
                seen.append(number)
                inbox.put_nowait(number + 1)
        return seen

    assert asyncio.run(asyncio.wait_for(main(), 20)) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("wrap", [iter, as_async])
@pytest.mark.parametrize("row", [{"INPUT0": [1]}, None])
def test_other_tasks_run_beside_an_endless_map(server, wrap, row):
    async def consume():
        source = wrap(itertools.repeat(row))
        async for _ in server.model("identity").async_map(source, raise_on_error=False):
            pass

    async def main():
        task = asyncio.create_task(consume())
        await asyncio.sleep(0.02)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled(), len(asyncio.all_tasks())

    assert asyncio.run(main()) == (True, 1)


def test_a_stop_ends_an_endless_map_and_a_suspended_one_does_not_delay_it():
    run_script(
        START
        + """
import itertools
responses = server.model("identity").map(itertools.repeat(inputs), raise_on_error=False)
next(responses)
server.stop()
try:
    for count, _ in enumerate(responses):
        assert count < 64
    raise AssertionError("it ended in silence")
except tritonbind.UnavailableError:
    pass
"""
    )


def test_quick_rows_reach_the_model_in_order(server, run):
    seen = []

    def note(INPUT0):
        seen.append(int(INPUT0[0]))
        return INPUT0

    model = server.add_model("noting", note, inputs={"INPUT0": "FP32"}, outputs={"OUTPUT0": "FP32"})
    assert values(run(model, list(rows(5000)))) == seen == list(range(5000))
    server.unload("noting")


def test_quick_rows_that_triton_refuses_hold_up_no_others(server, run):
    good, bad = {"INPUT0": np.ones(1, np.float32)}, {"other": np.ones(1, np.float32)}
    source = ([good] * 100 + [bad] * 100) * 10
    responses = run(server.model("identity"), source, raise_on_error=False)
    assert [each.error is None for each in responses] == [row is good for row in source]


@pytest.mark.parametrize("is_source_async", [False, True])
def test_a_read_that_times_out_loses_no_row(server, gate, is_source_async):
    async def arriving():
        for row in rows(5):
            yield row

    async def main():
        source = arriving() if is_source_async else rows(5)
        responses = server.model("identity").async_map(source, parameters={"gate": gate.name})
        for _ in range(2):
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(anext(responses), 0.02)
        gate.open()
        return [each async for each in responses]

    assert values(asyncio.run(main())) == [0, 1, 2, 3, 4]


def test_an_interrupted_read_loses_no_row():
    run_script(
        START
        + """
signal.signal(signal.SIGALRM, signal.default_int_handler)
with Gate() as gate:
    rows = [{"INPUT0": [number]} for number in range(5)]
    responses = server.model("identity").map(rows, parameters={"gate": gate.name})
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        next(responses)
    except KeyboardInterrupt:
        gate.open()
    assert [each.row for each in responses] == [0, 1, 2, 3, 4]
"""
    )
