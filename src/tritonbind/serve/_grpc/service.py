"""KServe v2 as the methods of a gRPC service."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, TypeAlias, cast

import grpc
from google.protobuf import json_format

from ... import UnsupportedError
from ...config._protos import message_class
from .._protocol import grpc_messages as messages
from .._protocol.calls import NO_SHARED_MEMORY
from .._protocol.errors import report
from .._protocol.grpc_sizes import Survey
from .._protocol.headers import HeaderRules, Headers
from .._service import monitoring
from .._service.buffers import UNCOUNTED, Lease
from .._service.control import FIXED_SETTINGS, Control
from .._service.inference import Inference, Ticket
from .._service.monitoring import AccessLog
from .stream import InferStream, encoded, read_request

Context: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"
Query: TypeAlias = Callable[[Any], Awaitable[Mapping[str, object]]]
Handler: TypeAlias = "grpc.RpcMethodHandler[bytes, bytes]"
Method: TypeAlias = "Callable[[Any, Context], Awaitable[Any]]"

_STREAM = "ModelStreamInfer"
_SETTING_FIELDS = {bool: "bool_param", int: "uint32_param", str: "string_param"}
# The replies of grpc.health.v1, which Kubernetes probes: field 1 is SERVING or NOT_SERVING.
_HEALTH = {True: b"\x08\x01", False: b"\x08\x02"}


class GrpcService:
    """Takes and gives serialised messages, so that one that does not parse gets a clear error."""

    def __init__(
        self,
        inference: Inference,
        control: Control,
        rules: HeaderRules,
        access_log: AccessLog | None,
    ) -> None:
        self._access_log = access_log
        self._inference = inference
        self._control = control
        self._rules = rules
        self._reads_headers = bool(rules.secrets or rules.forwarded or inference.tracer)
        self._streams: set[InferStream] = set()

    def handlers(self) -> dict[str, dict[str, Handler]]:
        """By service and method."""
        queries: dict[str, tuple[str, Query]] = {
            "ServerLive": ("health", self._live),
            "ServerReady": ("health", self._ready),
            "ModelReady": ("health", self._model_ready),
            "ServerMetadata": ("metadata", self._metadata),
            "ModelMetadata": ("metadata", self._model_metadata),
            "ModelConfig": ("model-config", self._model_config),
            "ModelStatistics": ("statistics", self._statistics),
            "RepositoryIndex": ("model-repository", self._index),
            "RepositoryModelLoad": ("model-repository", self._load),
            "RepositoryModelUnload": ("model-repository", self._unload),
            "TraceSetting": ("trace", self._trace_settings),
            "LogSettings": ("logging", self._log_settings),
        }
        for kind in ("System", "Cuda"):
            queries[f"{kind}SharedMemoryStatus"] = "shared-memory", self._regions
            queries[f"{kind}SharedMemoryRegister"] = "shared-memory", self._register
            queries[f"{kind}SharedMemoryUnregister"] = "shared-memory", self._unregister
        methods = {name: self._method(name, *query) for name, query in queries.items()}
        methods |= {"ModelInfer": self._infer, "Check": self._check_health}
        unary: dict[str, Handler] = {
            name: grpc.unary_unary_rpc_method_handler(self._reported(name, method))
            for name, method in methods.items()
        }
        stream: Handler = grpc.stream_stream_rpc_method_handler(
            self._reported(_STREAM, self._stream)
        )
        return {
            "grpc.health.v1.Health": {"Check": unary.pop("Check")},
            "inference.GRPCInferenceService": {**unary, _STREAM: stream},
        }

    def _reported(self, name: str, method: Method) -> Method:
        """Tells the client of a failure, and the operator of every call."""

        async def reported(request: Any, context: Context) -> Any:
            began, status, request_id = time.perf_counter(), "CANCELLED", ""
            try:
                answer = await method(request, context)
                status = "OK"
                return answer
            except Exception as error:
                request_id = monitoring.request_id(_headers(context))
                (_, status), message = report(error, request_id)
                await context.abort(grpc.StatusCode[status], message)
            finally:
                monitoring.recorder(name, status)(seconds := time.perf_counter() - began)
                if self._access_log is not None:
                    request_id = request_id or monitoring.request_id(_headers(context))
                    facts = context.peer(), name, status, seconds, request_id
                    self._access_log(monitoring.access_line(*facts))

        return reported

    def finish_streams(self) -> None:
        """An open stream would hold up a stop for as long as its client likes."""
        for stream in self._streams:
            stream.finish()

    async def _infer(self, data: bytes, context: Context) -> bytes:
        headers = self._authorized("inference", context) if self._reads_headers else {}
        with Ticket(self._inference) as ticket:
            ticket.hold(len(data))
            call, _ = await read_request(self._inference, data, messages.decode_infer)
            self._rules.forward(headers, call)
            call.trickles = True  # grpcio accepts one call at a time.
            response = await ticket.single(call, headers).result()
            answer = await encoded(self._inference, messages.encode_infer, response)
            if len(answer) > UNCOUNTED:
                # grpcio keeps it until the client has read it.
                unread = Lease(self._inference.buffers)
                unread.hold(len(answer))
                context.add_done_callback(cast(Any, lambda _: unread.release()))
        return answer

    async def _stream(self, requests: AsyncIterator[bytes], context: Context) -> None:
        try:
            headers = self._authorized("inference", context)
            stream = InferStream(self._inference, self._rules, headers, requests)
            self._streams.add(stream)
            try:
                async for message in stream.unsent:
                    await context.write(message)
            finally:
                self._streams.discard(stream)
                stream.close()
                stream.unsent.release()
        except grpc.aio.BaseError:
            pass  # The client has left.

    async def _check_health(self, _: bytes, context: Context) -> bytes:
        self._authorized("health", context)
        return _HEALTH[await self._control.ready()]

    def _method(self, name: str, group: str, query: Query) -> Method:
        request_class, response_class = (message_class(name + s) for s in ("Request", "Response"))

        async def method(data: bytes, context: Context) -> bytes:
            self._authorized(group, context)
            Survey(request_class, data)
            fields = dict(await query(messages.parse(request_class, data)))
            # A core that is newer than our snapshot may have more fields.
            response = json_format.ParseDict(fields, response_class(), ignore_unknown_fields=True)
            return bytes(response.SerializeToString())

        return method

    def _authorized(self, group: str, context: Context) -> Headers:
        headers = _headers(context)
        self._rules.authorize(group, headers)
        return headers

    async def _live(self, _: Any) -> Mapping[str, object]:
        return {"live": await self._control.live()}

    async def _ready(self, _: Any) -> Mapping[str, object]:
        return {"ready": await self._control.ready()}

    async def _model_ready(self, request: Any) -> Mapping[str, object]:
        return {"ready": await self._control.model_ready(request.name, request.version)}

    async def _metadata(self, _: Any) -> Mapping[str, object]:
        return await self._control.metadata()

    async def _model_metadata(self, request: Any) -> Mapping[str, object]:
        return await self._control.model_metadata(request.name, request.version)

    async def _model_config(self, request: Any) -> Mapping[str, object]:
        return {"config": await self._control.model_config(request.name, request.version)}

    async def _statistics(self, request: Any) -> Mapping[str, object]:
        return await self._control.statistics(request.name, request.version)

    async def _index(self, request: Any) -> Mapping[str, object]:
        return {"models": await self._control.index(request.repository_name, request.ready)}

    async def _load(self, request: Any) -> Mapping[str, object]:
        parameters = messages.values_of(request.parameters)
        await self._control.load(request.repository_name, request.model_name, parameters)
        return {}

    async def _unload(self, request: Any) -> Mapping[str, object]:
        parameters = messages.values_of(request.parameters)
        await self._control.unload(request.repository_name, request.model_name, parameters)
        return {}

    async def _trace_settings(self, request: Any) -> Mapping[str, object]:
        if request.settings:
            raise UnsupportedError(FIXED_SETTINGS)
        settings = self._control.trace_settings().items()
        return {"settings": {name: {"value": value} for name, value in settings}}

    async def _log_settings(self, request: Any) -> Mapping[str, object]:
        if request.settings:
            raise UnsupportedError(FIXED_SETTINGS)
        settings = self._control.log_settings().items()
        return {"settings": {name: {_SETTING_FIELDS[type(v)]: v} for name, v in settings}}

    async def _regions(self, request: Any) -> Mapping[str, object]:
        self._control.shared_memory(request.name)
        return {}

    async def _unregister(self, _: Any) -> Mapping[str, object]:
        return {}

    async def _register(self, _: Any) -> Mapping[str, object]:
        raise UnsupportedError(NO_SHARED_MEMORY)


def _headers(context: Context) -> Headers:
    return {
        name.encode(): value.encode() if isinstance(value, str) else value
        for name, value in context.invocation_metadata() or ()
    }
