"""KServe v2 as an ASGI application."""

from __future__ import annotations

import asyncio
import base64
import functools
import re
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from ... import InternalError, InvalidArgumentError, NotFoundError, Server, UnsupportedError
from .._protocol import http_messages as messages
from .._protocol import json
from .._protocol.calls import NO_SHARED_MEMORY, Call
from .._protocol.errors import FORBIDDEN, WRONG_METHOD, Refusal, report
from .._protocol.headers import HeaderRules, Restrictions
from .._service.backlog import Backlog
from .._service.control import FIXED_SETTINGS, Control
from .._service.inference import Inference, Ticket, model_of
from .exchange import JSON, App, Departures, Exchange, Message, Receive, Send

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

MAX_BODY_SIZE = 64 << 20
MAX_REQUESTS = 1024

_JSON_SIZE = b"inference-header-content-length"
_BINARY = (b"content-type", b"application/octet-stream")
_EVENTS = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"cache-control", b"no-cache")]
_PROMETHEUS = [(b"content-type", b"text/plain; charset=utf-8")]
_MAX_PATH_LENGTH = 4096
# Longer JSON is decoded on a thread, so that the event loop gets turns meanwhile.
_MAX_INLINE_JSON = 1 << 18


def http_app(
    server: Server,
    *,
    max_body_size: int = MAX_BODY_SIZE,
    max_requests: int = MAX_REQUESTS,
    model_control: bool = True,
    allow_load_overrides: bool = False,
    restricted: Restrictions | None = None,
    header_forward_pattern: str | None = None,
    tracer: Tracer | None = None,
) -> App:
    """The HTTP endpoints of `server` as an ASGI application, to mount in your own.

    The keywords are those of `Endpoints`. The server may be started later, and you stop it.
    """
    require_positive(max_body_size=max_body_size, max_requests=max_requests)
    control = Control(
        server,
        model_control=model_control,
        allow_load_overrides=allow_load_overrides,
        traces=tracer is not None,
    )
    rules = HeaderRules(restricted, header_forward_pattern)
    return HttpApp(Inference(server, max_requests, tracer), control, rules, max_body_size)


def require_positive(**limits: float) -> None:
    for name, value in limits.items():
        if not value > 0:
            raise ValueError(f"{name} must be more than 0, not {value!r}")


def metrics_app(control: Control) -> App:
    async def app(scope: Message, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send, 0)
        try:
            if scope["path"] not in ("/metrics", "/metrics/"):
                raise NotFoundError("Not Found")
            if scope["method"] != "GET":
                raise Refusal(WRONG_METHOD, "Method Not Allowed")
            await exchange.answer((await control.metrics()).encode(), _PROMETHEUS)
        except Exception as error:
            await exchange.fail(error)

    return app


class _IndexRequest(msgspec.Struct):
    ready: bool = False


class _ChangeRequest(msgspec.Struct):
    parameters: dict[str, Any] = {}


_decode_index = json.Decoder(_IndexRequest)
_decode_change = json.Decoder(_ChangeRequest)


class HttpApp:
    def __init__(
        self, inference: Inference, control: Control, rules: HeaderRules, max_body_size: int
    ) -> None:
        self._inference = inference
        self._control = control
        self._rules = rules
        self._max_body_size = max_body_size
        self._departures: Departures | None = None

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return  # Servers take this as having no lifespan, and as refusing a WebSocket.
        exchange = Exchange(scope, receive, send, self._max_body_size)
        try:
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

    async def infer(self, exchange: Exchange, name: str, version: str) -> None:
        binary: messages.BinaryOutputs
        with Ticket(self._inference) as ticket:
            json_size = exchange.headers.get(_JSON_SIZE)
            text, data = messages.split_body(await exchange.chunks(), json_size)
            if json_size and not text:
                declared = self._declared_inputs(name, version)
                call, binary = messages.decode_raw(name, version, data, declared), True
            elif len(text) > _MAX_INLINE_JSON:
                arguments = name, version, text, data
                call, binary = await asyncio.to_thread(messages.decode_infer, *arguments)
            else:
                call, binary = messages.decode_infer(name, version, text, data)
            if self._rules.forwarded:
                self._rules.forward(exchange.headers, call)
            responses = ticket.single(call, exchange.headers)
            departures = self._watch(ticket, exchange)
            try:
                response = await responses.result()
            finally:
                departures.remove(ticket)
        body, tensors = messages.encode_infer(response, binary)
        headers = JSON
        if tensors:
            headers = [_BINARY, (_JSON_SIZE, b"%d" % len(body))]
            body = b"".join([body, *tensors])
        if b"accept-encoding" in exchange.headers:
            await exchange.answer_compressed(body, headers)
        else:
            await exchange.answer(body, headers)

    async def generate(self, exchange: Exchange, name: str, version: str) -> None:
        bodies = []

        async def keep(body: bytes) -> None:
            bodies.append(body)
            if len(bodies) > 1:
                raise InternalError("the model sent more than 1 response: use generate_stream")

        with Ticket(self._inference) as ticket:
            call = await self._generate_call(exchange, name, version)
            await self._generate(ticket, exchange, call, keep)
        if not bodies:
            raise InternalError("the model sent no response: use generate_stream")
        await exchange.answer(bodies[0])

    async def generate_stream(self, exchange: Exchange, name: str, version: str) -> None:
        backlog = Backlog()

        async def produce() -> None:
            try:
                with Ticket(self._inference) as ticket:
                    call = await self._generate_call(exchange, name, version)
                    await self._generate(ticket, exchange, call, backlog.put)
            except Exception as error:
                backlog.end(error)
            finally:
                backlog.end()

        producer = asyncio.create_task(produce())
        try:
            await _send_events(exchange, backlog)
        finally:
            producer.cancel()

    async def _generate_call(self, exchange: Exchange, name: str, version: str) -> Call:
        body = await exchange.body()
        arguments = name, version, body, self._declared_inputs(name, version)
        if len(body) > _MAX_INLINE_JSON:
            call = await asyncio.to_thread(messages.decode_generate, *arguments)
        else:
            call = messages.decode_generate(*arguments)
        self._rules.forward(exchange.headers, call)
        return call

    async def _generate(
        self,
        ticket: Ticket,
        exchange: Exchange,
        call: Call,
        deliver: Callable[[bytes], Awaitable[None]],
    ) -> None:
        responses = ticket.stream(call, exchange.headers)
        departures = self._watch(ticket, exchange)
        try:
            async for response in responses:
                if not ticket.is_end_marker(response):
                    await deliver(messages.encode_generate(response))
                if not ticket.is_decoupled:
                    break
        finally:
            departures.remove(ticket)

    def _declared_inputs(self, name: str, version: str) -> Any:
        return model_of(self._inference.server, name, version).metadata()["inputs"]

    def _watch(self, ticket: Ticket, exchange: Exchange) -> Departures:
        loop = asyncio.get_running_loop()
        if (departures := self._departures) is None or departures.loop is not loop:
            departures = self._departures = Departures(loop)
        departures.add(ticket, exchange)
        return departures

    async def live(self, exchange: Exchange) -> None:
        await exchange.answer(b"", (), 200 if await self._control.live() else 400)

    async def ready(self, exchange: Exchange) -> None:
        await exchange.answer(b"", (), 200 if await self._control.ready() else 400)

    async def model_ready(self, exchange: Exchange, name: str, version: str) -> None:
        if not await self._control.model_ready(name, version):
            raise InvalidArgumentError("Model version not ready")
        await exchange.answer(b"", ())

    async def metadata(self, _: Exchange) -> object:
        return await self._control.metadata()

    async def model_metadata(self, _: Exchange, name: str, version: str) -> object:
        return await self._control.model_metadata(name, version)

    async def model_config(self, _: Exchange, name: str, version: str) -> object:
        return await self._control.model_config(name, version)

    async def statistics(self, _: Exchange, name: str = "", version: str = "") -> object:
        return await self._control.statistics(name, version)

    async def index(self, exchange: Exchange, repository: str) -> object:
        request = _decode_index(await exchange.body() or b"{}")
        return await self._control.index(repository, request.ready)

    async def load(self, exchange: Exchange, repository: str, name: str) -> None:
        parameters = await _change_parameters(exchange)
        for key, value in parameters.items():
            if key.startswith("file:"):
                try:
                    parameters[key] = base64.b64decode("".join(value.split()), validate=True)
                except (AttributeError, ValueError):
                    raise InvalidArgumentError(f"the parameter {key!r} is not base64") from None
        await self._control.load(repository, name, parameters)
        await exchange.answer(b"")

    async def unload(self, exchange: Exchange, repository: str, name: str) -> None:
        await self._control.unload(repository, name, await _change_parameters(exchange))
        await exchange.answer(b"")

    async def log_settings(self, _: Exchange) -> object:
        return self._control.log_settings()

    async def trace_settings(self, _: Exchange) -> object:
        return self._control.trace_settings()

    async def change_settings(self, _: Exchange) -> None:
        raise UnsupportedError(FIXED_SETTINGS)

    async def shared_memory(self, _: Exchange) -> None:
        raise UnsupportedError(NO_SHARED_MEMORY)


async def _change_parameters(exchange: Exchange) -> dict[str, Any]:
    # Any page can make a browser POST to loopback, but the browser then always names the origin.
    if b"origin" in exchange.headers:
        raise Refusal(FORBIDDEN, "a web page may not load or unload models")
    return _decode_change(await exchange.body() or b"{}").parameters


async def _send_events(exchange: Exchange, backlog: Backlog) -> None:
    """A failure before the first event is an ordinary error; a later one is the last event."""
    event = await anext(backlog, None)
    await exchange.send({"type": "http.response.start", "status": 200, "headers": _EVENTS})
    last = b""
    while event is not None:
        body = b"data: %b\n\n" % event
        await exchange.send({"type": "http.response.body", "body": body, "more_body": True})
        try:
            event = await anext(backlog, None)
        except Exception as error:
            event, last = None, b"data: %b\n\n" % json.encode({"error": report(error)[1]})
    await exchange.send({"type": "http.response.body", "body": last})


class _Route(NamedTuple):
    method: str
    pattern: str
    group: str
    handler: Callable[..., Awaitable[object]]


_MODEL = r"/v2/models/([^/]+)(?:/versions/([0-9]+))?"
_REPOSITORY = r"/v2/repository(?:/([^/]+))?"
_REGION = r"/v2/(?:system|cuda)sharedmemory(?:/region/[^/]+)?"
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
    _Route("POST", "/v2/logging", "logging", HttpApp.change_settings),
    _Route("GET", _TRACE, "trace", HttpApp.trace_settings),
    _Route("POST", _TRACE, "trace", HttpApp.change_settings),
    _Route("GET", f"{_REGION}/status", "shared-memory", HttpApp.shared_memory),
    _Route("POST", f"{_REGION}/(?:un)?register", "shared-memory", HttpApp.shared_memory),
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
