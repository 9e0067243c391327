"""A program for a typed module. Both checkers read it, and it runs."""

import asyncio

import numpy
from numpy.typing import NDArray
from typed import Models
from typing_extensions import assert_type

import tritonbind


def main(server: tritonbind.Server) -> None:
    models = Models(server)
    probabilities = models.softmax.infer(logits=[2, 2]).probabilities
    assert_type(probabilities, NDArray[numpy.float32])
    assert probabilities.tolist() == [0.5, 0.5]

    pair = models.pair.infer(INPUT0=numpy.ones(2, numpy.float32), INPUT1=7)
    assert_type(pair.OUTPUT1, NDArray[numpy.int32])
    assert (pair.OUTPUT0.tolist(), pair.OUTPUT1.tolist()) == ([1, 1], [7])
    tensor = tritonbind.Tensor.from_object([[1.5]], "FP32")
    assert models.batching.infer(INPUT0=tensor).OUTPUT0.tolist() == [[1.5]]
    assert models.batching.infer(INPUT0=[[1.5], [2]]).OUTPUT0.shape == (2, 1)
    assert models.identity_bytes.infer(INPUT0=["é", b"b"]).OUTPUT0.tolist() == ["é".encode(), b"b"]
    assert models.optional.infer(INPUT0=[1]).OUTPUT0.tolist() == [1]
    assert models.optional.infer(INPUT0=[1], INPUT1=[2]).OUTPUT1.tolist() == [2]

    named = models.pair.with_options(request_id="a").with_options(priority=0)
    assert named.infer(INPUT0=1, INPUT1=1).raw_response.request_id == "a"
    assert not models.pair.infer(INPUT0=1, INPUT1=1).raw_response.request_id

    chat = models.sequence.sequence(42)
    turns = [each.infer(INPUT0=[[1]]).raw_response for each in (chat, chat, chat.last())]
    assert [each.parameters["flags"] for each in turns] == [1, 0, 2]
    assert {each.parameters["correlation_id"] for each in turns} == {42}

    with models.stream.infer(INPUT0=[1]) as stream:
        assert [each.INDEX.item() for each in stream] == [0, 1, 2]
    asyncio.run(with_asyncio(models))


async def with_asyncio(models: Models) -> None:
    result = await models.softmax.async_infer(logits=[3, 3])
    assert_type(result.probabilities, NDArray[numpy.float32])
    assert result.probabilities.tolist() == [0.5, 0.5]
    async with models.stream.async_infer(INPUT0=[1]) as stream:
        assert [each.INDEX.item() async for each in stream] == [0, 1, 2]
