"""One embedded Triton in each replica of a Ray Serve deployment. Needs `tritonbind[ray]`.

Nothing here starts or configures Ray.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping

from typing_extensions import Unpack

from . import AsyncResponseIterator, InferenceResponse, Options, Server, UnavailableError
from ._extras import missing
from ._model.request import RequestOptions
from ._tensor.tensor import TensorLike

try:
    from ray import serve
except ModuleNotFoundError as error:
    raise missing(error, "tritonbind.ray needs Ray Serve", "ray") from error

__all__ = ["TritonDeployment", "TritonReplica"]

# The replica would fill its own copy of these, and the caller would see nothing.
_LOCAL_OPTIONS = ("response_queue", "output_buffers", "output_memory_allocator")


class TritonReplica:
    """What runs in each replica. To add models or methods, subclass it under `serve.deployment`."""

    def __init__(self, options: Options) -> None:
        self.server: Server = Server(options).start()

    async def infer(
        self,
        model_name: str,
        inputs: Mapping[str, TensorLike],
        *,
        model_version: int = -1,
        **options: Unpack[RequestOptions],
    ) -> InferenceResponse:
        """The one response of a model. Cancelling the call cancels Triton's request."""
        async with self._submit(model_name, model_version, inputs, options) as responses:
            return await responses

    async def stream(
        self,
        model_name: str,
        inputs: Mapping[str, TensorLike],
        *,
        model_version: int = -1,
        **options: Unpack[RequestOptions],
    ) -> AsyncIterator[InferenceResponse]:
        """Each response of a model. Call it on `handle.options(stream=True)`."""
        async with self._submit(model_name, model_version, inputs, options) as responses:
            async for response in responses:
                yield response

    async def check_health(self) -> None:
        """Raise unless the server is ready. Ray Serve calls this, and replaces a failed replica."""
        # Readiness may run a model's own code, which must not hold up the event loop.
        await asyncio.to_thread(self._require_ready)

    def __del__(self) -> None:
        # Ray Serve calls this once the replica's requests have drained, and after a failed start.
        if server := getattr(self, "server", None):
            server.stop(cancel=True)

    def _submit(
        self, name: str, version: int, inputs: Mapping[str, TensorLike], options: RequestOptions
    ) -> AsyncResponseIterator:
        for option in _LOCAL_OPTIONS:
            if options.get(option) is not None:
                raise TypeError(f"{option} cannot be passed to a replica in another process")
        return self.server.model(name, version).async_infer(inputs=inputs, **options)

    def _require_ready(self) -> None:
        if not self.server.ready():
            models = self.server.models().values()
            causes = [f"; {model.name!r}: {model.reason}" for model in models if model.reason]
            raise UnavailableError("the server is not ready" + "".join(causes))


# Ray's default of 5 requests at a time would starve Triton's dynamic batcher.
TritonDeployment: serve.Deployment = serve.deployment(name="triton", max_ongoing_requests=64)(
    TritonReplica
)
"""`TritonReplica` as a deployment: `TritonDeployment.options(num_replicas=2).bind(options)`."""
