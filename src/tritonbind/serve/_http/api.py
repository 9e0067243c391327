"""`POST /api/NAME`: plain JSON, as a model's types say."""

import asyncio
import functools
from collections.abc import AsyncIterator
from typing import Any

from ... import AsyncResponseIterator, InferenceResponse, Model, TritonError
from ...backend._kinds.function.interface import Interface, interface_of
from .._protocol import api_messages as messages
from .._protocol import json, openapi
from .._protocol.calls import InferCall
from .._protocol.errors import BAD_INPUT, TIMED_OUT, Refusal, report
from .._protocol.headers import HeaderRules
from .._protocol.limits import MAX_INLINE
from .._service.inference import Encode, Inference, Ticket
from .events import send_events
from .exchange import HEAD, HttpExchange, Watcher

_Sent = tuple[AsyncResponseIterator, Interface] | Exception

# The bodies of an array go in groups of this many, so that other clients get turns.
_ROWS_AT_ONCE = 256


class JsonApi:
    def __init__(self, inference: Inference, rules: HeaderRules, watcher: Watcher) -> None:
        self._inference = inference
        self._rules = rules
        self._watcher = watcher

    async def post(self, exchange: HttpExchange, name: str) -> None:
        interface = self._inference.described(name, "", _interface)
        if interface.is_streaming:
            submit = functools.partial(self._stream, exchange, name, interface)
            answering = send_events(self._inference, self._watcher, exchange, submit)
        else:
            answering = self._answer(exchange, name, interface)
        if interface.timeout is None:
            return await answering
        try:
            await asyncio.wait_for(answering, interface.timeout)
        except asyncio.TimeoutError:
            problem = f"model {name!r} did not answer within {interface.timeout:g} s"
            raise Refusal(TIMED_OUT, problem) from None

    async def describe(self, root: str) -> bytes:
        return await self._inference.convert(self._describe, root)

    def _describe(self, root: str) -> bytes:
        server, models = self._inference.server, {}
        # The latest version comes last.
        for name, version in sorted(server.models(exclude_not_ready=True)):
            try:
                models[name] = str(version), _interface(server.model(name))
            except TritonError:
                continue  # It has just been unloaded, or its name is in two namespaces.
        key = self._rules.secrets.get("inference")
        header = key[0].decode() if key else None
        return json.encode(openapi.document(server.options.server_id, root, models, header))

    async def _answer(self, exchange: HttpExchange, name: str, interface: Interface) -> None:
        with Ticket(self._inference) as ticket:
            body = await self._read(ticket, exchange, name, interface)
            departures = self._watcher.watch(ticket, exchange)
            try:
                if isinstance(body, list):
                    answer = await self._answer_each(ticket, exchange, name, interface, body)
                else:
                    response = await ticket.answer(
                        self._forwarding(exchange, body[0]), exchange.headers
                    )
                    answer = await ticket.encoded(messages.encode_answer, response, body[1])
            finally:
                departures.remove(ticket)
            await exchange.answer(answer)

    async def _answer_each(
        self,
        ticket: Ticket,
        exchange: HttpExchange,
        name: str,
        interface: Interface,
        bodies: list[Any],
    ) -> bytes:
        answers, is_large = [], ticket.size > MAX_INLINE
        for start in range(0, len(bodies), _ROWS_AT_ONCE):
            group = name, bodies[start : start + _ROWS_AT_ONCE], interface
            if is_large:
                rows = await self._inference.convert(messages.decode_rows, *group)
            else:
                rows = messages.decode_rows(*group)
            sent = [self._submit_row(ticket, exchange, row) for row in rows]
            held = ticket.size
            answers.append(b",".join([await self._answer_row(ticket, exchange, k) for k in sent]))
            ticket.require_wanted()
            ticket.forget_answered()
            ticket.hold(held - ticket.size + len(answers[-1]))
        return b"[%b]" % b",".join(answers)

    def _submit_row(
        self, ticket: Ticket, exchange: HttpExchange, row: messages.Row | Exception
    ) -> _Sent:
        if isinstance(row, Exception):
            return row
        try:
            return ticket.single(self._forwarding(exchange, row[0]), exchange.headers), row[1]
        except TritonError as error:
            return error.with_traceback(None)

    async def _answer_row(self, ticket: Ticket, exchange: HttpExchange, sent: _Sent) -> bytes:
        if isinstance(sent, Exception):
            return _row_failure(exchange, sent)
        try:
            response = await sent[0].result()
        except TritonError as error:
            ticket.require_wanted()
            return _row_failure(exchange, error)
        return await ticket.encoded(messages.encode_answer, response, sent[1])

    async def _stream(
        self, exchange: HttpExchange, name: str, interface: Interface, ticket: Ticket
    ) -> tuple[AsyncIterator[InferenceResponse], Encode]:
        body = await self._read(ticket, exchange, name, interface)
        if isinstance(body, list):
            raise Refusal(BAD_INPUT, f"model {name!r} streams, so it takes one body at a time")
        encode = functools.partial(messages.encode_answer, interface=body[1])
        return ticket.stream(self._forwarding(exchange, body[0]), exchange.headers), encode

    async def _read(
        self, ticket: Ticket, exchange: HttpExchange, name: str, interface: Interface
    ) -> messages.Row | list[Any]:
        limits = self._inference.limits
        text = b"".join(await exchange.chunks(ticket, limits.max_body_size))
        if len(text) <= MAX_INLINE:
            return messages.decode_body(name, text, interface, limits.max_values)
        arguments = name, text, interface, limits.max_values
        body = await self._inference.convert(messages.decode_body, *arguments)
        if not isinstance(body, list):
            ticket.hold(sum(tensor.size for tensor in body[0].inputs.values()) - len(text))
        return body

    def _forwarding(self, exchange: HttpExchange, call: InferCall) -> InferCall:
        if self._rules.forwarded:
            self._rules.forward(exchange.headers, call, exchange.scope.get(HEAD, b""))
        return call


def _interface(model: Model) -> Interface:
    return interface_of(model.config())


def _row_failure(exchange: HttpExchange, error: Exception) -> bytes:
    status, message = report(error, exchange.request_id())
    return json.encode({"error": message, "status": status.http})
