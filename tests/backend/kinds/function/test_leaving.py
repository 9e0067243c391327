"""Clients that leave a function, or stop reading it."""

import asyncio
import functools
import time

import pytest

import tritonbind
from tests.backend.writing import on_both_backends
from tests.support import wait_until

pytestmark = on_both_backends


def endless(IN, ended):
    try:
        while True:
            yield IN
            time.sleep(0.002)
    finally:
        ended.touch()


async def stuck_stream(IN, ended):
    try:
        yield IN
        await asyncio.Event().wait()
    finally:
        ended.touch()


@pytest.mark.parametrize("function", [endless, stuck_stream])
def test_leaving_a_stream_ends_it_and_is_no_failure_of_the_model(add, tmp_path, function):
    model = add(functools.partial(function, ended=tmp_path / "ended"))
    responses = model.infer(inputs={"IN": [1]})
    next(responses)
    responses.cancel()
    with pytest.raises(tritonbind.CancelledError):
        list(responses)
    wait_until((tmp_path / "ended").exists)

    def counts():
        statistics = model.statistics()["model_stats"][0]["inference_stats"]
        return statistics["success"]["count"], statistics["fail"]["count"]

    wait_until(lambda: any(counts()))
    assert counts() == (1, 0)


@pytest.mark.parametrize("max_batch_size", [0, 2])
def test_cancelling_cancels_an_async_functions_task(add, tmp_path, max_batch_size):
    async def stuck(IN):
        (tmp_path / "began").touch()
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            (tmp_path / "cancelled").touch()
            raise

    model = add(stuck, max_batch_size=max_batch_size)
    responses = model.infer(inputs={"IN": [[1]] if max_batch_size else [1]})
    wait_until((tmp_path / "began").exists)
    responses.cancel()
    with pytest.raises(tritonbind.CancelledError):
        responses.result(timeout=20)
    assert (tmp_path / "cancelled").exists()


def test_a_batch_goes_on_for_the_client_that_stays(add, tmp_path):
    async def slow(IN):
        yield IN
        while not (tmp_path / "left").exists():
            await asyncio.sleep(0.005)
        await asyncio.sleep(0.12)
        yield IN + 1

    model = add(slow, max_batch_size=2, max_queue_delay_microseconds=10**7)
    leaves, stays = (model.infer(inputs={"IN": [[n]]}) for n in (10, 20))
    next(leaves)
    leaves.close()
    (tmp_path / "left").touch()
    assert [each.outputs["OUT"].as_numpy().item() for each in stays if each.outputs] == [20, 21]


def test_an_unread_stream_waits_alone(add, tmp_path):
    async def count(IN):
        for number in range(20):
            (tmp_path / f"{IN.item():.0f}-{number}").touch()
            yield [number]

    def numbers(responses):
        return [each.outputs["OUT"].as_numpy().item() for each in responses if each.outputs]

    model = add(count)
    unread = model.infer(inputs={"IN": [1]}, max_buffered=2)
    assert numbers(model.infer(inputs={"IN": [2]})) == list(range(20))
    assert len(list(tmp_path.glob("1-*"))) == 3
    assert numbers(unread) == list(range(20))
