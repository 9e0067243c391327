import asyncio
import gc
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import uvloop

import tritonbind
from tests.model.test_streams import ENDLESS, indices
from tests.support import wait_for_event


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run(request):
    async def within_limit(coroutine):
        return await asyncio.wait_for(coroutine, 30)

    return lambda coroutine: request.param(within_limit(coroutine))


async def echo_many(model, start, count):
    pending = [model.async_infer(inputs={"INPUT0": [start + i]}) for i in range(count)]
    return [each.outputs["OUTPUT0"].as_numpy()[0] for each in await asyncio.gather(*pending)]


def test_many_loops_on_many_threads(server, run):
    model = server.model("identity")
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda start: run(echo_many(model, start, 200)), range(0, 800, 200))
    assert [value for result in results for value in result] == list(range(800))


def test_a_timeout_loses_nothing(server, inputs, gate, run):
    async def main():
        stream = server.model("stream").async_infer(inputs=inputs, parameters={"gate": gate.name})
        single = server.model("identity").async_infer(inputs=inputs, parameters={"gate": gate.name})
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(anext(stream), 0.01)
        with pytest.raises(TimeoutError):
            await single.result(0.01)
        gate.open()
        return indices([each async for each in stream]), (await single.result(10)).final

    assert run(main()) == ([0, 1, 2], True)


def test_reads_cancelled_at_any_moment_lose_nothing(server, inputs, run):
    async def main():
        stream = server.model("stream").async_infer(inputs=inputs, parameters={"responses": 2000})
        seen = []
        while not (seen and seen[-1].final):
            read = asyncio.ensure_future(anext(stream))
            await asyncio.sleep(0)
            read.cancel()
            await asyncio.wait([read])
            if not read.cancelled():
                seen.append(read.result())
        return indices(seen)

    assert run(main()) == list(range(2000))


def test_tasks_share_a_stream_and_a_result(server, inputs, run):
    async def main():
        stream = server.model("stream").async_infer(inputs=inputs, parameters={"responses": 999})

        async def share():
            return indices([each async for each in stream])

        single = server.model("slow").async_infer(inputs=inputs, parameters={"delay_ms": 5})
        assert all(each.final for each in await asyncio.gather(single.result(), single.result()))
        return sorted(i for part in await asyncio.gather(share(), share()) for i in part)

    assert run(main()) == list(range(999))


def test_awaiting_a_decoupled_model_says_to_iterate(server, inputs, run):
    async def main():
        with pytest.raises(tritonbind.InvalidArgumentError, match="iterate"):
            await server.model("stream").async_infer(inputs=inputs)

    run(main())


def test_leaving_the_block_cancels(server, inputs, request_id, run):
    async def main():
        model = server.model("stream")
        async with model.async_infer(inputs=inputs, request_id=request_id, parameters=ENDLESS) as s:
            await anext(s)
        wait_for_event("cancelled", "stream", request_id)

    run(main())


@pytest.mark.parametrize("model", ["stream", "identity"])
def test_cancelling_the_task_cancels_the_request(server, inputs, gate, request_id, model, run):
    options = {"inputs": inputs, "request_id": request_id, "parameters": {"gate": gate.name}}

    async def read():
        if model == "identity":
            await server.model(model).async_infer(**options)
        async for _ in server.model(model).async_infer(**options):
            pass

    async def main():
        task = asyncio.create_task(read())
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        wait_for_event("cancelled", model, request_id)

    run(main())


def test_a_bounded_queue_gets_everything(server, inputs, run):
    async def main():
        target = asyncio.Queue(2)
        server.model("stream").async_infer(
            inputs=inputs, parameters={"responses": 6}, response_queue=target
        )
        return indices([await target.get() for _ in range(7)])

    assert run(main()) == list(range(6))


def test_a_full_stream_does_not_starve_other_tasks(server, inputs, request_id, run):
    async def main():
        stream = server.model("stream").async_infer(
            inputs=inputs, request_id=request_id, parameters={"responses": 1000}
        )
        wait_for_event("finished", "stream", request_id)
        other = asyncio.create_task(asyncio.sleep(0))
        return [other.done() async for _ in stream][-1]

    assert run(main())


def test_a_stream_outlives_its_loop_which_leaves_no_descriptor(server, inputs, gate, run):
    stream = server.model("stream").async_infer(inputs=inputs, parameters={"gate": gate.name})

    async def give_up():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(anext(stream), 0.005)

    async def read():
        return indices([each async for each in stream])

    def descriptors():
        gc.collect()
        return len(os.listdir("/proc/self/fd"))

    run(give_up())
    before = descriptors()
    for _ in range(3):
        run(give_up())
    assert descriptors() <= before
    gate.open()
    assert run(read()) == [0, 1, 2]
