"""Typed models, which keep their types."""

import tritonbind


@tritonbind.model
def greet(name: str) -> str:
    return name


@tritonbind.model(max_batch_size=8, examples=[{"x": 1}])
class Double:
    def __call__(self, x: list[int]) -> list[int]:
        return [2 * each for each in x]


def serve(server: tritonbind.Server) -> tuple[str, list[int], list[tritonbind.Model]]:
    return greet("x"), Double()([1]), [server.add_model(greet), server.add_model(Double)]
