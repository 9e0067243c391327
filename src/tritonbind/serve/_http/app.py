"""KServe v2 and the plain API, as an ASGI application."""

from __future__ import annotations

import base64
import contextlib
import copy
import functools
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from ... import (
    InferenceResponse,
    InternalError,
    InvalidArgumentError,
    Model,
    NotFoundError,
    Server,
    TritonError,
    UnsupportedError,
)
from ..._model.model import signature_now
from .._protocol import http_messages as messages
from .._protocol import json
from .._protocol.calls import NO_SHARED_MEMORY, InferCall, size_of
from .._protocol.errors import FORBIDDEN, WRONG_METHOD, Refusal
from .._protocol.headers import PREFLIGHT, Cors, HeaderRules, LocalHosts, Restrictions
from .._protocol.limits import MAX_BODY_SIZE, MAX_INLINE, MAX_REQUESTS, Limits
from .._service import monitoring
from .._service.buffers import UNCOUNTED, Lease
from .._service.control import FIXED_SETTINGS, Control
from .._service.inference import Encode, Inference, Ticket, reads_parameters
from .._service.monitoring import AccessLog, Recorder
from . import viewer
from .api import JsonApi
from .events import send_events
from .exchange import HEAD, JSON, App, HttpExchange, Message, Receive, Send, Watcher

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

_JSON_SIZE = b"inference-header-content-length"
_BINARY = (b"content-type", b"application/octet-stream")
_PROMETHEUS = [(b"content-type", b"text/plain; charset=utf-8")]
_MAX_PATH_LENGTH = 4096
_MAX_PATHS_KEPT = 1024
# As nginx has it: the request ended with no answer.
_UNANSWERED = 499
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
    cors_origins: Collection[str] = (),
    access_log: AccessLog | None = None,
) -> HttpApp:
    """The HTTP endpoints of `server` as an ASGI application, to mount in your own.

    The keywords are those of `Endpoints`. The server may be started later, and you stop it.
    Call the application's `drain()` to fail readiness before that.
    """
    limits = Limits(max_body_size, max_requests, max_buffer_size)
    control = Control(
        server,
        model_control=model_control,
        allow_load_overrides=allow_load_overrides,
        traces=tracer is not None,
    )
    rules = HeaderRules(restricted, header_forward_pattern)
    return HttpApp(
        Inference(server, limits, tracer), control, rules, Cors(cors_origins), access_log
    )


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
            await exchange.answer(await control.metrics(), _PROMETHEUS)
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
    """What `http_app` gives: an ASGI application that can `drain`."""

    def __init__(
        self,
        inference: Inference,
        control: Control,
        rules: HeaderRules,
        cors: Cors,
        access_log: AccessLog | None,
        hosts: LocalHosts | None = None,
    ) -> None:
        self._inference = inference
        self._limits = inference.limits
        self._control = control
        self._rules = rules
        self._hosts = hosts
        self._cors = cors if cors.origins else None
        self._access_log = access_log
        self._watcher = Watcher()
        self._api = JsonApi(inference, rules, self._watcher)
        self._recorders: dict[tuple[str, int], Recorder] = {}

    def drain(self) -> None:
        """Fail readiness from now on, so that a load balancer turns away. All else goes on."""
        self._control.is_draining = True

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await _serve_other(scope["type"], receive, send)
        began, exchange = time.perf_counter(), HttpExchange(scope, receive, send, self._inference)
        path, is_listed = scope["path"][: _MAX_PATH_LENGTH + 1], False
        if (root := scope.get("root_path")) and path.startswith(f"{root}/"):
            path = path[len(root) :]
        try:
            if self._access_log is not None:
                exchange.request_id()
            if self._cors is not None:
                is_listed = self._cors.allows(exchange.headers)
                exchange.added_headers += self._cors.answer_headers(exchange.headers)
            if self._hosts is not None:
                self._hosts.require(exchange.headers, is_listed)
            if is_listed and scope["method"] == "OPTIONS" and PREFLIGHT in exchange.headers:
                return await exchange.answer(b"", [])
            route, arguments = _route(scope["method"], path)
            if self._rules.secrets:
                self._rules.authorize(route.group, exchange.headers)
            result = await route.handler(self, exchange, *arguments)
            if result is not None:
                await exchange.answer(json.encode(result))
        except Exception as error:
            await exchange.fail(error)
        finally:
            self._record(exchange, path, time.perf_counter() - began)

    def _record(self, exchange: HttpExchange, path: str, seconds: float) -> None:
        scope, status = exchange.scope, exchange.status or _UNANSWERED
        (self._recorders.get((path, status)) or self._recorder(path, status))(seconds)
        if self._access_log is not None:
            client, request = (scope.get("client") or "-")[0], f"{scope['method']} {path}"
            line = monitoring.access_line(client, request, status, seconds, exchange.request_id())
            self._access_log(line)

    def _recorder(self, path: str, status: int) -> Recorder:
        """A model's name is part of the route only if it is loaded, so the series stay few."""
        if not (found := _matches(path)):
            return monitoring.recorder(monitoring.NO_ROUTE, status)
        route, match = found[0]
        name = match.groupdict().get("model")
        with contextlib.suppress(TritonError, ValueError):
            if name is not None:
                self._inference.server.model(name).transaction_properties()  # Raises unless loaded.
            recorder = monitoring.recorder(route.label.replace("{model}", name or ""), status)
            if len(self._recorders) < _MAX_PATHS_KEPT:
                self._recorders[path, status] = recorder
            return recorder
        return monitoring.recorder(route.label, status)

    def api(self, exchange: HttpExchange, name: str) -> Awaitable[None]:
        return self._api.post(exchange, name)

    async def openapi(self, exchange: HttpExchange) -> None:
        await exchange.answer(await self._api.describe(exchange.scope.get("root_path", "")))

    async def docs(self, exchange: HttpExchange, name: str = "") -> None:
        await exchange.answer(*await self._inference.convert(viewer.file, name))

    async def infer(self, exchange: HttpExchange, name: str, version: str) -> None:
        binary: messages.BinaryOutputs
        with Ticket(self._inference) as ticket:
            json_size = exchange.headers.get(_JSON_SIZE)
            limit = self._limits.max_body_size
            text, data = messages.split_body(await exchange.chunks(ticket, limit), json_size)
            if json_size and not text:
                declared = self._inference.described(name, version, _declared)
                call, binary = messages.decode_raw(name, version, data, declared), True
            elif len(text) > MAX_INLINE:
                arguments = name, version, text, data, self._limits.max_values
                call, binary = await self._inference.convert(messages.decode_infer, *arguments)
                ticket.hold(sum(tensor.size for tensor in call.inputs.values()))
            else:
                call, binary = messages.decode_infer(name, version, text, data)
            if self._rules.forwarded:
                self._rules.forward(exchange.headers, call, exchange.scope.get(HEAD, b""))
            departures = self._watcher.watch(ticket, exchange)
            try:
                response = await ticket.answer(call, exchange.headers)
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
            call, declared = await self._generate_call(ticket, exchange, name, version)
            departures = self._watcher.watch(ticket, exchange)
            try:
                if declared.is_decoupled:
                    response = await _only(ticket.stream(call, exchange.headers))
                else:
                    response = await ticket.answer(call, exchange.headers)
            finally:
                departures.remove(ticket)
            if response is None or response.flags_only:
                raise InternalError("the model sent no response: " + _USE_STREAM)
            await exchange.answer(await ticket.encoded(messages.encode_generate, response))

    async def generate_stream(self, exchange: HttpExchange, name: str, version: str) -> None:
        async def submit(ticket: Ticket) -> tuple[AsyncIterator[InferenceResponse], Encode]:
            call, _ = await self._generate_call(ticket, exchange, name, version)
            return ticket.stream(call, exchange.headers), messages.encode_generate

        await send_events(self._inference, self._watcher, exchange, submit)

    async def _generate_call(
        self, ticket: Ticket, exchange: HttpExchange, name: str, version: str
    ) -> tuple[InferCall, messages.Declared]:
        body = await exchange.body(ticket, self._limits.max_body_size)
        declared = self._inference.described(name, version, _declared)
        arguments = name, version, body, declared, self._limits.max_values
        if len(body) > MAX_INLINE:
            call = await self._inference.convert(messages.decode_generate, *arguments)
            ticket.hold(sum(tensor.size for tensor in call.inputs.values()) - len(body))
        else:
            call = messages.decode_generate(*arguments)
        self._rules.forward(exchange.headers, call, exchange.scope.get(HEAD, b""))
        return call, declared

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


def _declared(model: Model) -> messages.Declared:
    signature = signature_now(model)
    inputs = {each["name"]: each for each in model.metadata()["inputs"]}
    return messages.Declared(
        inputs, signature.is_batched, reads_parameters(model), signature.is_decoupled
    )


async def _only(responses: AsyncIterator[InferenceResponse]) -> InferenceResponse | None:
    only = None
    async for response in responses:
        if response.error is not None:
            raise copy.copy(response.error)  # The original would form a cycle.
        # An empty response that only carries FINAL is no second answer.
        if only is None and not response.flags_only:
            only = response
        elif response.outputs or not response.final:
            raise InternalError("the model sent more than 1 response: " + _USE_STREAM)
    return only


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


class _Route(NamedTuple):
    method: str
    pattern: str
    group: str
    handler: Callable[..., Awaitable[object]]

    @property
    def label(self) -> str:
        """The pattern without its optional parts and its choices."""
        named = self.pattern.replace(_NAME, "{model}").replace("(?:system|cuda)", "")
        return re.sub(r"\(\?:.*?\)\?|/\(.*\)|\\", "", named)


_NAME = r"(?P<model>[^/]+)"
_MODEL = rf"/v2/models/{_NAME}(?:/versions/([0-9]+))?"
_REPOSITORY = r"/v2/repository(?:/([^/]+))?"
_REGION = r"/v2/(?:system|cuda)sharedmemory(?:/region/([^/]+))?"
_TRACE = r"/v2(?:/models/[^/]+)?/trace/setting"
_ROUTES = (
    _Route("POST", f"/api/{_NAME}", "inference", HttpApp.api),
    _Route("GET", r"/openapi\.json", "metadata", HttpApp.openapi),
    # The page says nothing of the server, and a browser could send no key for it.
    _Route("GET", "/docs", "", HttpApp.docs),
    _Route("GET", f"/docs/({viewer.FILES})", "", HttpApp.docs),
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
    _Route("POST", f"{_REPOSITORY}/models/{_NAME}/load", "model-repository", HttpApp.load),
    _Route("POST", f"{_REPOSITORY}/models/{_NAME}/unload", "model-repository", HttpApp.unload),
    _Route("GET", "/v2/logging", "logging", HttpApp.log_settings),
    _Route("POST", "/v2/logging", "logging", HttpApp.log_settings),
    _Route("GET", _TRACE, "trace", HttpApp.trace_settings),
    _Route("POST", _TRACE, "trace", HttpApp.trace_settings),
    _Route("GET", f"{_REGION}/status", "shared-memory", HttpApp.regions),
    _Route("POST", f"{_REGION}/register", "shared-memory", HttpApp.register),
    _Route("POST", f"{_REGION}/unregister", "shared-memory", HttpApp.unregister),
)


def _matches(path: str) -> list[tuple[_Route, re.Match[str]]]:
    routes = _ROUTES if len(path) <= _MAX_PATH_LENGTH else ()
    return [(route, match) for route in routes if (match := re.fullmatch(route.pattern, path))]


@functools.lru_cache(_MAX_PATHS_KEPT)
def _route(method: str, path: str) -> tuple[_Route, tuple[str, ...]]:
    found = _matches(path)
    for route, match in found:
        if route.method == method:
            return route, match.groups("")
    raise Refusal(WRONG_METHOD, "Method Not Allowed") if found else NotFoundError("Not Found")
