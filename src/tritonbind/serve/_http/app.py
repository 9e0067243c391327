"""KServe v2 as an ASGI application."""

from __future__ import annotations

import asyncio
import base64
import copy
import functools
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from ... import (
    InferenceResponse,
    InternalError,
    InvalidArgumentError,
    ModelBatchFlag,
    NotFoundError,
    Server,
    TritonError,
    UnsupportedError,
)
from .._protocol import http_messages as messages
from .._protocol import json
from .._protocol.calls import NO_SHARED_MEMORY, InferCall, size_of
from .._protocol.errors import FORBIDDEN, WRONG_METHOD, Refusal, report
from .._protocol.headers import HeaderRules, LocalHosts, Restrictions
from .._protocol.limits import MAX_BODY_SIZE, MAX_INLINE, MAX_REQUESTS, Limits
from .._service.buffers import UNCOUNTED, Lease
from .._service.control import FIXED_SETTINGS, Control
from .._service.inference import Inference, Ticket, model_of, reads_parameters
from .._service.send_queue import SendQueue
from .exchange import HEAD, JSON, App, Departures, HttpExchange, Message, Receive, Send

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

_JSON_SIZE = b"inference-header-content-length"
_BINARY = (b"content-type", b"application/octet-stream")
_EVENTS = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"cache-control", b"no-cache")]
_PROMETHEUS = [(b"content-type", b"text/plain; charset=utf-8")]
_MAX_PATH_LENGTH = 4096
_USE_STREAM = "use generate_stream"


def http_app(
    server: Server,
    *,
    max_body_size: int = MAX_BODY_SIZE,
    max_requests: int = MAX_REQUESTS,
    max_buffer_size: int | None = None,
    model_control: bool = True,
    allow_load_overrides: bool = False,
    restricted: Restrictions | None = None,
    header_forward_pattern: str | None = None,
    tracer: Tracer | None = None,
) -> App:
    """The HTTP endpoints of `server` as an ASGI application, to mount in your own.

    The keywords are those of `Endpoints`. The server may be started later, and you stop it.
    """
    limits = Limits(max_body_size, max_requests, max_buffer_size)
    control = Control(
        server,
        model_control=model_control,
        allow_load_overrides=allow_load_overrides,
        traces=tracer is not None,
    )
    rules = HeaderRules(restricted, header_forward_pattern)
    return HttpApp(Inference(server, limits, tracer), control, rules)


def metrics_app(inference: Inference, control: Control, hosts: LocalHosts | None) -> App:
    async def app(scope: Message, receive: Receive, send: Send) -> None:
        exchange = HttpExchange(scope, receive, send, inference)
        try:
            if hosts is not None:
                hosts.require(exchange.headers)
            if scope["path"] not in ("/metrics", "/metrics/"):
                raise NotFoundError("Not Found")
            if scope["method"] != "GET":
                raise Refusal(WRONG_METHOD, "Method Not Allowed")
            await exchange.answer((await control.metrics()).encode(), _PROMETHEUS)
        except Exception as error:
            await exchange.fail(error)

    return app


class _IndexRequest(msgspec.Struct):
    ready: bool | None = None


class _ChangeRequest(msgspec.Struct):
    parameters: dict[str, Any] | None = None


_decode_index = json.Decoder(_IndexRequest)
_decode_change = json.Decoder(_ChangeRequest)
_decode_settings = json.Decoder(dict[str, Any])


class HttpApp:
    def __init__(
        self,
        inference: Inference,
        control: Control,
        rules: HeaderRules,
        hosts: LocalHosts | None = None,
    ) -> None:
        self._inference = inference
        self._limits = inference.limits
        self._control = control
        self._rules = rules
        self._hosts = hosts
        self._departures: Departures | None = None

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await _serve_other(scope["type"], receive, send)
        exchange = HttpExchange(scope, receive, send, self._inference)
        try:
            if self._hosts is not None:
                self._hosts.require(exchange.headers)
            path = scope["path"]
            if len(path) > _MAX_PATH_LENGTH:
                raise NotFoundError("Not Found")
            route, arguments = _route(scope["method"], path, scope.get("root_path", ""))
            if self._rules.secrets:
                self._rules.authorize(route.group, exchange.headers)
            result = await route.handler(self, exchange, *arguments)
            if result is not None:
                await exchange.answer(json.encode(result))
        except Exception as error:
            await exchange.fail(error)

    async def infer(self, exchange: HttpExchange, name: str, version: str) -> None:
        binary: messages.BinaryOutputs
        with Ticket(self._inference) as ticket:
            json_size = exchange.headers.get(_JSON_SIZE)
            limit = self._limits.max_body_size
            text, data = messages.split_body(await exchange.chunks(ticket, limit), json_size)
            if json_size and not text:
                declared = self._declared(name, version)
                call, binary = messages.decode_raw(name, version, data, declared), True
            elif len(text) > MAX_INLINE:
                arguments = name, version, text, data, self._limits.max_values
                call, binary = await self._inference.convert(messages.decode_infer, *arguments)
                ticket.hold(sum(tensor.size for tensor in call.inputs.values()))
            else:
                call, binary = messages.decode_infer(name, version, text, data)
            if self._rules.forwarded:
                self._rules.forward(exchange.headers, call, exchange.scope.get(HEAD, b""))
            responses = ticket.single(call, exchange.headers)
            departures = self._watch(ticket, exchange)
            try:
                response = await responses.result()
            finally:
                departures.remove(ticket)
            ticket.hold(size := size_of(response))
            if size > MAX_INLINE and messages.needs_converting(response, binary):
                encode = messages.encode_infer
                body, tensors = await self._inference.convert(encode, response, binary, ticket.hold)
            else:
                body, tensors = messages.encode_infer(response, binary)
            headers = [_BINARY, (_JSON_SIZE, b"%d" % len(body))] if tensors else JSON
            if b"accept-encoding" in exchange.headers:
                await exchange.answer_compressed(body, headers, tensors, ticket)
            else:
                await exchange.answer(body, headers, 200, tensors)

    async def generate(self, exchange: HttpExchange, name: str, version: str) -> None:
        with Ticket(self._inference) as ticket:
            responses = await self._generate(ticket, exchange, name, version)
            only, departures = None, self._watch(ticket, exchange)
            try:
                async for response in responses:
                    if response.error is not None:
                        raise copy.copy(response.error)  # The original would form a cycle.
                    # An empty response that only carries FINAL is no second answer.
                    if only is None and not response.flags_only:
                        only = response
                    elif response.outputs or not response.final:
                        raise InternalError("the model sent more than 1 response: " + _USE_STREAM)
            finally:
                departures.remove(ticket)
            if only is None:
                raise InternalError("the model sent no response: " + _USE_STREAM)
            await exchange.answer(await self._generated(ticket, only))

    async def generate_stream(self, exchange: HttpExchange, name: str, version: str) -> None:
        """A refusal is an ordinary error. Each response is an event; the first sets the status."""
        status: int | None = None

        async def produce() -> None:
            nonlocal status
            try:
                async for response in responses:
                    if response.flags_only:
                        continue
                    held = ticket.size
                    if response.error is None:
                        code, event = 200, await self._generated(ticket, response)
                    else:
                        code, event = _failure(response.error)
                    status = status or code
                    await unsent.put(b"data: %b\n\n" % event)
                    ticket.hold(held - ticket.size)
            except Exception as error:
                ticket.cancel(error)
            finally:
                unsent.end()

        ticket = Ticket(self._inference)
        unsent = SendQueue(self._inference.buffers, self._limits.idle_timeout, ticket.cancel)
        is_started = False
        try:
            with unsent, ticket:
                responses = await self._generate(ticket, exchange, name, version)
                producer, departures = asyncio.create_task(produce()), self._watch(ticket, exchange)
                try:
                    async for event in unsent:
                        if not is_started:
                            is_started = True
                            await exchange.start(status or 200, _EVENTS)
                        await exchange.write(event)
                finally:
                    departures.remove(ticket)
                    producer.cancel()
        except (TritonError, Refusal) as error:
            if not is_started:
                raise
            await exchange.write(b"data: %b\n\n" % _failure(error)[1])
        if not is_started:
            await exchange.start(200, _EVENTS)
        await exchange.finish()

    async def _generate(
        self, ticket: Ticket, exchange: HttpExchange, name: str, version: str
    ) -> AsyncIterator[InferenceResponse]:
        body = await exchange.body(ticket, self._limits.max_body_size)
        arguments = name, version, body, self._declared(name, version), self._limits.max_values
        call: InferCall
        if len(body) > MAX_INLINE:
            call = await self._inference.convert(messages.decode_generate, *arguments)
            ticket.hold(sum(tensor.size for tensor in call.inputs.values()) - len(body))
        else:
            call = messages.decode_generate(*arguments)
        self._rules.forward(exchange.headers, call, exchange.scope.get(HEAD, b""))
        return ticket.stream(call, exchange.headers)

    async def _generated(self, ticket: Ticket, response: InferenceResponse) -> bytes:
        ticket.hold(size := size_of(response))
        if size <= MAX_INLINE:
            return messages.encode_generate(response)
        return await self._inference.convert(messages.encode_generate, response, ticket.hold)

    def _declared(self, name: str, version: str) -> messages.Declared:
        server = self._inference.server
        model = model_of(server, name, version)
        return messages.Declared(
            model.metadata()["inputs"],
            ModelBatchFlag.FIRST_DIM in model.batch_properties(),
            lambda: reads_parameters(server, model),
        )

    def _watch(self, ticket: Ticket, exchange: HttpExchange) -> Departures:
        loop = asyncio.get_running_loop()
        if (departures := self._departures) is None or departures.loop is not loop:
            departures = self._departures = Departures(loop)
        departures.add(ticket, exchange)
        return departures

    async def live(self, exchange: HttpExchange) -> None:
        is_live = await self._control.live()
        await exchange.answer(json.encode({"live": is_live}), JSON, 200 if is_live else 400)

    async def ready(self, exchange: HttpExchange) -> None:
        is_ready = await self._control.ready()
        await exchange.answer(json.encode({"ready": is_ready}), JSON, 200 if is_ready else 400)

    async def model_ready(self, exchange: HttpExchange, name: str, version: str) -> None:
        is_ready = await self._control.model_ready(name, version)
        body = {"name": name, "ready": is_ready}
        if not is_ready:
            body["error"] = "Model version not ready"
        await exchange.answer(json.encode(body), JSON, 200 if is_ready else 400)

    async def metadata(self, _: HttpExchange) -> object:
        return await self._control.metadata()

    async def model_metadata(self, _: HttpExchange, name: str, version: str) -> object:
        return await self._control.model_metadata(name, version)

    async def model_config(self, _: HttpExchange, name: str, version: str) -> object:
        return await self._control.model_config(name, version)

    async def statistics(self, _: HttpExchange, name: str = "", version: str = "") -> object:
        return await self._control.statistics(name, version)

    async def index(self, exchange: HttpExchange, repository: str) -> object:
        request = _decode_index(await self._short_body(exchange))
        return await self._control.index(repository, bool(request.ready))

    async def load(self, exchange: HttpExchange, repository: str, name: str) -> None:
        _refuse_web_page(exchange)
        with Lease(self._inference.buffers) as lease:
            body = await exchange.body(lease, self._limits.max_body_size)
            parameters = await self._inference.convert(_load_parameters, body) if body else {}
            await self._control.load(repository, name, parameters)
        await exchange.answer(b"")

    async def unload(self, exchange: HttpExchange, repository: str, name: str) -> None:
        _refuse_web_page(exchange)
        request = _decode_change(await self._short_body(exchange))
        await self._control.unload(repository, name, request.parameters or {})
        await exchange.answer(b"")

    async def _short_body(self, exchange: HttpExchange) -> bytes:
        with Lease(self._inference.buffers) as lease:
            return await exchange.body(lease, UNCOUNTED) or b"{}"

    async def log_settings(self, exchange: HttpExchange) -> object:
        await self._refuse_settings(exchange)
        return self._control.log_settings()

    async def trace_settings(self, exchange: HttpExchange) -> object:
        await self._refuse_settings(exchange)
        return self._control.trace_settings()

    async def _refuse_settings(self, exchange: HttpExchange) -> None:
        if _decode_settings(await self._short_body(exchange)):
            raise UnsupportedError(FIXED_SETTINGS)

    async def regions(self, _: HttpExchange, region: str) -> object:
        return self._control.shared_memory(region)

    async def register(self, *_: object) -> None:
        raise UnsupportedError(NO_SHARED_MEMORY)

    async def unregister(self, exchange: HttpExchange, _: str) -> None:
        await exchange.answer(b"")


async def _serve_other(kind: str, receive: Receive, send: Send) -> None:
    if kind == "lifespan":
        for stage in ("startup", "shutdown"):
            await receive()
            await send({"type": f"lifespan.{stage}.complete"})
    elif kind == "websocket":
        await receive()
        await send({"type": "websocket.close"})
    else:
        raise ValueError(f"the ASGI scope {kind!r} is not supported")


def _refuse_web_page(exchange: HttpExchange) -> None:
    # Any page can make a browser POST to any address, but the browser then names the origin.
    if b"origin" in exchange.headers:
        raise Refusal(FORBIDDEN, "a web page may not load or unload models")


def _load_parameters(body: bytes) -> dict[str, Any]:
    parameters = _decode_change(body).parameters or {}
    for key, value in parameters.items():
        if key.startswith("file:"):
            try:
                parameters[key] = base64.b64decode("".join(value.split()), validate=True)
            except (AttributeError, ValueError):
                raise InvalidArgumentError(f"the parameter {key!r} is not base64") from None
    return parameters


def _failure(error: Exception) -> tuple[int, bytes]:
    status, message = report(error)
    return status.http, json.encode({"error": message})


class _Route(NamedTuple):
    method: str
    pattern: str
    group: str
    handler: Callable[..., Awaitable[object]]


_MODEL = r"/v2/models/([^/]+)(?:/versions/([0-9]+))?"
_REPOSITORY = r"/v2/repository(?:/([^/]+))?"
_REGION = r"/v2/(?:system|cuda)sharedmemory(?:/region/([^/]+))?"
_TRACE = r"/v2(?:/models/[^/]+)?/trace/setting"
_ROUTES = (
    _Route("POST", f"{_MODEL}/infer", "inference", HttpApp.infer),
    _Route("POST", f"{_MODEL}/generate", "inference", HttpApp.generate),
    _Route("POST", f"{_MODEL}/generate_stream", "inference", HttpApp.generate_stream),
    _Route("GET", "/v2/health/live", "health", HttpApp.live),
    _Route("GET", "/v2/health/ready", "health", HttpApp.ready),
    _Route("GET", f"{_MODEL}/ready", "health", HttpApp.model_ready),
    _Route("GET", "/v2/models/stats", "statistics", HttpApp.statistics),
    _Route("GET", f"{_MODEL}/stats", "statistics", HttpApp.statistics),
    _Route("GET", "/v2", "metadata", HttpApp.metadata),
    _Route("GET", _MODEL, "metadata", HttpApp.model_metadata),
    _Route("GET", f"{_MODEL}/config", "model-config", HttpApp.model_config),
    _Route("POST", f"{_REPOSITORY}/index", "model-repository", HttpApp.index),
    _Route("POST", f"{_REPOSITORY}/models/([^/]+)/load", "model-repository", HttpApp.load),
    _Route("POST", f"{_REPOSITORY}/models/([^/]+)/unload", "model-repository", HttpApp.unload),
    _Route("GET", "/v2/logging", "logging", HttpApp.log_settings),
    _Route("POST", "/v2/logging", "logging", HttpApp.log_settings),
    _Route("GET", _TRACE, "trace", HttpApp.trace_settings),
    _Route("POST", _TRACE, "trace", HttpApp.trace_settings),
    _Route("GET", f"{_REGION}/status", "shared-memory", HttpApp.regions),
    _Route("POST", f"{_REGION}/register", "shared-memory", HttpApp.register),
    _Route("POST", f"{_REGION}/unregister", "shared-memory", HttpApp.unregister),
)


@functools.lru_cache(1024)
def _route(method: str, path: str, mounted_at: str) -> tuple[_Route, tuple[str, ...]]:
    if path.startswith(f"{mounted_at}/"):
        path = path[len(mounted_at) :]
    found = [(route, match) for route in _ROUTES if (match := re.fullmatch(route.pattern, path))]
    for route, match in found:
        if route.method == method:
            return route, match.groups("")
    raise Refusal(WRONG_METHOD, "Method Not Allowed") if found else NotFoundError("Not Found")
