"""What the examples of python_backend must answer."""

from tools.upstream_models.bench import adds_and_subtracts, ask, expect, stream


def add_sub(bench):
    adds_and_subtracts(bench.load("add_sub"), [4])


def auto_complete(bench):
    batched = bench.load("auto_complete", "batch", prefix="batch_")
    expect(batched.config()["max_batch_size"], 4)
    adds_and_subtracts(batched, [2, 4])
    adds_and_subtracts(bench.load("auto_complete", "nobatch", prefix="nobatch_"), [4])


def bls(bench):
    bench.load("add_sub")
    # The asynchronous model calls one named "pytorch", which also adds and subtracts.
    bench.load("add_sub", "pytorch")
    adds_and_subtracts(bench.load("bls", "sync", prefix="sync_"), [4], MODEL_NAME=["add_sub"])
    adds_and_subtracts(bench.load("bls", "async", prefix="async_"), [4])


def bls_decoupled(bench):
    bench.load("decoupled", "square_int32", prefix="square_")
    expect(ask(bench.load("bls_decoupled", "sync", prefix="sync_"), IN=[4]), {"SUM": [16]})
    expect(ask(bench.load("bls_decoupled", "async", prefix="async_"), IN=[4]), {"SUM": [32]})


def custom_metrics(bench):
    adds_and_subtracts(bench.load("custom_metrics"), [4])
    lines = bench.server.metrics().splitlines()
    (line,) = (line for line in lines if line.startswith("requests_process_latency_ns{"))
    expect(float(line.split()[-1]) > 0, True)


def decoupled(bench):
    repeat = bench.load("decoupled", "repeat", prefix="repeat_")
    expected = [{"OUT": [7], "IDX": [0]}, {"OUT": [9], "IDX": [1]}]
    expect(stream(repeat, IN=[7, 9], DELAY=[1, 2], WAIT=[5]), expected)
    square = bench.load("decoupled", "square", prefix="square_")
    expect([stream(square, IN=[n]) for n in (0, 3)], [[], [{"OUT": [3]}] * 3])


CHECKS = {
    check.__name__: check
    for check in (add_sub, auto_complete, bls, bls_decoupled, custom_metrics, decoupled)
}
