"""A user's program. Type checkers must accept it, and it must run."""

import asyncio
import logging
import queue
import sys
from pathlib import Path

import numpy
from opentelemetry.trace import get_tracer
from typing_extensions import assert_type

import tritonbind
from tritonbind import DataType, InferenceResponse, LogLevel, Model, Server, Tensor, Trace
from tritonbind.config import ModelConfig, ModelState


def on_log(level: LogLevel, filename: str, line: int, timestamp_us: int, message: str) -> None:
    print(level.name, filename, line, timestamp_us, message)


def configure(server: Server) -> None:
    config = server.model("identity").config()
    assert_type(config["max_batch_size"], int)
    assert_type(config["input"][0]["dims"], list[int])
    config["parameters"]["delay_ms"] = {"string_value": "0"}
    settings: ModelConfig = config
    model = server.load("identity", config={**settings, "instance_group": ({"kind": "KIND_CPU"},)})
    assert_type(model.metadata()["inputs"][0]["shape"], list[int])
    assert_type(model.statistics()["model_stats"][0]["inference_stats"]["queue"]["ns"], int)
    assert_type(server.metadata()["extensions"], list[str])
    assert_type(server.models()["identity"].state, ModelState | None)


def infer(server: Server) -> None:
    model = assert_type(server.load("identity", config=server.model("identity").config()), Model)
    traces: queue.SimpleQueue[Trace] = queue.SimpleQueue()
    values = numpy.ones(4, numpy.float32)
    pending = model.infer(inputs={"INPUT0": values}, request_id="a", trace=traces.put)
    response = assert_type(pending.result(timeout=10), InferenceResponse)
    output = assert_type(response.outputs["OUTPUT0"], Tensor)
    assert_type(output.shape, tuple[int, ...])
    assert_type(output.data_type, DataType)
    assert_type(output.to_host().size, int)
    assert_type(response.model.version, int)
    assert_type(response.error, tritonbind.TritonError | None)
    assert_type(traces.get().children, list[Trace])
    print(output.as_numpy().shape, numpy.asarray(output).shape)

    request = model.create_request(inputs={"INPUT0": [1.0, 2.0]}, parameters={"a": 1})
    request.inputs["INPUT0"] = Tensor.from_dlpack(values)
    with model.infer(request, trace=get_tracer("app")) as responses:
        for each in responses:
            assert_type(each.final, bool)
    assert_type(Tensor.from_string_array(["héllo"]).data_type, DataType)


async def stream(options: tritonbind.Options) -> None:
    async with Server(options, startup_models=["identity"]) as server:
        configure(server)
        infer(server)
        response = await server.model("identity").async_infer(inputs={"INPUT0": [1.0]})
        assert_type(response, InferenceResponse)
        model = await server.async_load("stream")
        async with model.async_infer(inputs={"INPUT0": [1.0]}) as tokens:
            async for token in tokens:
                assert_type(token.outputs, dict[str, Tensor])
        assert_type(server.models()["stream"].ready(), bool)
        assert_type(server.models().get("stream"), Model | None)
        await server.async_unload(model, wait_until_unloaded=True)

        family = tritonbind.MetricFamily(tritonbind.MetricKind.COUNTER, "calls", "Calls")
        calls = tritonbind.Metric(family, {"route": "/"})
        calls.increment()
        assert_type(calls.value, float)
        assert_type(server.metrics(), str)


def main() -> None:
    options = tritonbind.Options(
        model_repository=Path(sys.argv[1]),
        backend_directory=sys.argv[2],
        model_control_mode="explicit",
        backend_configuration={"python": {"stub-timeout-seconds": 30}},
        log_callback=on_log,
        logger=logging.getLogger("triton"),
    )
    try:
        asyncio.run(stream(options))
    except tritonbind.TritonError as error:
        sys.exit(str(error))


main()
