"""Measures an ONNX model in Triton beside bare `InferenceSession.run`, and prints Markdown.

Run `python -m tools.benchmarks.onnx_models`. The two take turns in every round.
"""

import argparse
import asyncio
import collections
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy
import onnxruntime
from huggingface_hub import hf_hub_download

import tritonbind
from tests.backend.kinds.onnx.graphs import write_onnx
from tests.support import write_model

TINY = "(float[1, 16] x) => (float[1, 16] y) { y = Neg(x) }"
ONE_INSTANCE = "instance_group { kind: KIND_CPU count: 1 }"
TOKENS, CLIENTS = 16, 32


def in_turns(rounds, *works):
    """For each work, its median seconds of wall time and of CPU time. Round 0 warms up."""
    samples = [[] for _ in works]
    for _ in range(1 + rounds):
        for work, times in zip(works, samples, strict=True):
            # ONNX Runtime's threads spin for a while after a run, and would slow the other side.
            time.sleep(0.2)
            start = time.perf_counter(), time.process_time()
            work()
            times.append((time.perf_counter() - start[0], time.process_time() - start[1]))
    return [[statistics.median(each) for each in zip(*times[1:], strict=True)] for times in samples]


def bare(session, feed, count):
    for _ in range(count):
        session.run(None, feed)


def served(model, feed, count, in_flight):
    pending = collections.deque()
    for number in range(count + in_flight):
        if number >= in_flight:
            (output,) = pending.popleft().result().outputs.values()
            output.as_numpy()
        if number < count:
            pending.append(model.infer(inputs=feed))


def clients(model, feed, requests_each):
    async def client():
        for _ in range(requests_each):
            await model.async_infer(inputs=feed)

    async def main():
        await asyncio.gather(*(client() for _ in range(CLIENTS)))

    asyncio.run(main())


def texts(rows):
    ids = numpy.random.default_rng(0).integers(1000, 20000, (rows, TOKENS))
    return {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}


def tiny_model(server, repository, rounds):
    write_onnx(repository, "tiny", TINY, ONE_INSTANCE)
    file, feed, count = repository / "tiny/1/model.onnx", {"x": numpy.ones((1, 16), "f")}, 10_000

    def load_and_unload():
        server.unload(server.load("tiny"), wait_until_unloaded=True, polling_interval=0.001)

    own, base = in_turns(rounds, load_and_unload, lambda: onnxruntime.InferenceSession(file))
    yield "Tiny model, load and unload (ms)", own, base, 1e3
    model, session = server.load("tiny"), onnxruntime.InferenceSession(file)
    own, base = in_turns(
        rounds, lambda: served(model, feed, count, 64), lambda: bare(session, feed, count)
    )
    yield "Tiny model, a request with 64 in flight (µs)", own, base, 1e6 / count


def minilm(server, repository, rounds):
    file = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    # A whole configuration, since completing one would turn on dynamic batching.
    tensors = "".join(f'input {{ name: "{n}" data_type: TYPE_INT64 dims: -1 }}' for n in texts(1))
    tensors += 'output { name: "last_hidden_state" data_type: TYPE_FP32 dims: [-1, 384] }'
    for name, scheduler in ("plain", ""), ("batching", "dynamic_batching {}"):
        config = f"max_batch_size: {CLIENTS} {tensors} {ONE_INSTANCE} {scheduler}"
        (write_model(repository, name, config) / "1/model.onnx").symlink_to(file)
    plain, session = server.load("plain"), onnxruntime.InferenceSession(file)
    for rows, count in (1, 100), (8, 25), (32, 8):
        feed = texts(rows)
        own, base = in_turns(
            rounds, partial(served, plain, feed, count, 2), partial(bare, session, feed, count)
        )
        yield f"MiniLM, a batch of {rows} (ms)", own, base, 1e3 / count
    batching, row, each = server.load("batching"), texts(1), 6
    own, base = in_turns(
        rounds, lambda: clients(batching, row, each), lambda: clients(plain, row, each)
    )
    title = f"MiniLM, a row from {CLIENTS} clients: dynamic batching against none (ms)"
    yield title, own, base, 1e3 / (CLIENTS * each)


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tools.benchmarks.onnx_models", description=__doc__
    )
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    print(f"onnxruntime {onnxruntime.__version__}. Medians, with CPU time in brackets.\n")
    print("| Work | In Triton | Baseline | Difference | Throughput |\n|---|--:|--:|--:|--:|")
    with (
        tempfile.TemporaryDirectory() as folder,
        tritonbind.Server(model_repository=folder, model_control_mode="explicit") as server,
    ):
        for suite in tiny_model, minilm:
            for title, own, base, scale in suite(server, Path(folder), rounds):
                cells = [f"{wall * scale:.2f} ({cpu * scale:.2f})" for wall, cpu in (own, base)]
                cells += [f"{(own[0] - base[0]) * scale:+.2f}", f"{base[0] / own[0]:.2f}x"]
                print(f"| {title} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
