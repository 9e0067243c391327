"""Two interleaved sequences. The model keeps a running total for each."""

from pathlib import Path

import tritonbind


def add(sequence, amount, end=False):
    response = sequence.infer({"amount": amount}, end=end).result()
    return response.outputs["total"].as_numpy().item()


with tritonbind.Server(model_repository=Path(__file__).with_name("models")) as server:
    model = server.model("running_total")
    small, large = model.sequence(), model.sequence()
    print(add(small, 1), add(large, 100))
    print(add(small, 2), add(large, 200))
    print(add(small, 3, end=True), add(large, 300, end=True))
