"""One `ModelStreamInfer` call, which carries any number of requests and their responses."""

import asyncio
import collections
import copy
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeAlias, TypeVar

from ... import InferenceResponse, TritonError, UnavailableError
from .._protocol import grpc_messages as messages
from .._protocol.calls import InferCall, size_of
from .._protocol.errors import Refusal, report
from .._protocol.grpc_sizes import Survey
from .._protocol.headers import HeaderRules, Headers
from .._protocol.limits import MAX_INLINE
from .._service.buffers import UNCOUNTED, Lease
from .._service.inference import STOPPING, Inference, Ticket
from .._service.send_queue import SendQueue

_Result = TypeVar("_Result")
Decoded: TypeAlias = tuple[InferCall, bool] | Exception
# What a request costs beside its bytes, above what a lease leaves uncounted.
_OVERHEAD = 1 << 13
# A thread holds the GIL for each copy too, but the event loop gets turns between them.
_MAX_INLINE_COPY = 16 << 20


async def read_request(
    inference: Inference, data: bytes, decode: Callable[[Any], _Result]
) -> _Result:
    """Parse an inference request, and `decode` the message."""
    survey = Survey(messages.InferRequest, data)

    def read() -> _Result:
        survey.require_few_values(inference.limits.max_values)
        return decode(messages.parse(messages.InferRequest, data))

    is_slow = survey.typed_size > MAX_INLINE or len(data) > _MAX_INLINE_COPY
    return await inference.convert(read) if is_slow else read()


def _decode_or_refuse(request: Any) -> tuple[Any, Decoded]:
    try:
        return request, messages.decode_infer(request)
    except (TritonError, Refusal) as error:
        return request, error.with_traceback(None)


async def encoded(
    inference: Inference, encode: Callable[[InferenceResponse], bytes], response: InferenceResponse
) -> bytes:
    if size_of(response) > (MAX_INLINE if response.classifications else _MAX_INLINE_COPY):
        return await inference.convert(encode, response)
    return encode(response)


class InferStream:
    """Answers each request on a task of its own, into `unsent`.

    As in Triton, the responses of models that are not decoupled keep the order of their requests.
    Past its share of the requests or of the bytes, a stream is no longer read, which is kinder
    than refusing. A sequence that waits for a slot needs the stream to be read on, to the end of
    another. So steps of sequences, and answers that wait for their turn, count only as bytes.
    """

    def __init__(
        self,
        inference: Inference,
        rules: HeaderRules,
        headers: Headers,
        requests: AsyncIterator[bytes],
    ) -> None:
        self.unsent = SendQueue(inference.buffers, inference.limits.idle_timeout, self.close)
        self._inference = inference
        self._rules = rules
        self._headers = headers
        self._fails_on_error = headers.get(b"triton_grpc_error") == b"true"
        self._free_places = max(1, inference.limits.max_requests // 4)
        self._free_bytes = max(1, inference.buffers.stream_share)
        self._freed = asyncio.Event()
        self._steps: collections.Counter[object] = collections.Counter()
        self._answering: set[asyncio.Task[None]] = set()
        self._last_in_order: asyncio.Task[object] | None = None
        self._verdict: Exception | None = None
        self._reader = asyncio.create_task(self._read(requests))
        self._reader.add_done_callback(self._end_if_done)

    def finish(self) -> None:
        """Read no further requests, and end when those in flight are answered."""
        if self._reader.cancel():
            self._verdict = UnavailableError(STOPPING)

    def close(self, error: Exception | None = None) -> None:
        """Cancel every request. The client gets `error` after what is unsent."""
        self.unsent.end(error)
        for task in (self._reader, *self._answering):
            task.cancel()

    async def _read(self, requests: AsyncIterator[bytes]) -> None:
        try:
            async for data in requests:
                with Lease(self._inference.buffers) as arrived:
                    arrived.hold(len(data), is_refusable=False)
                    self._begin(
                        *await read_request(self._inference, data, _decode_or_refuse), len(data)
                    )
                del data
                while self._free_places <= 0 or self._free_bytes <= 0:
                    self._freed.clear()
                    await self._freed.wait()
        except Exception as error:
            self.close(error)

    def _begin(self, request: Any, decoded: Decoded, size: int) -> None:
        sequence = None
        if not isinstance(decoded, Exception):
            options = decoded[0].options
            if options.get("correlation_id"):
                sequence = request.model_name, options["correlation_id"]
        self._free_places -= sequence is None
        self._free_bytes -= size + _OVERHEAD
        # Tasks begin in this order, and each submits before it first waits.
        task = asyncio.create_task(self._answer_or_close(request, decoded, size, sequence))
        self._answering.add(task)
        task.add_done_callback(self._answered)

    def _answered(self, task: asyncio.Task[None]) -> None:
        self._answering.discard(task)
        self._end_if_done(task)

    def _end_if_done(self, _: object) -> None:
        if self._reader.done() and not self._answering:
            self.unsent.end(self._verdict)

    async def _answer_or_close(
        self, request: Any, decoded: Decoded, size: int, sequence: object
    ) -> None:
        try:
            await self._answer(request, decoded, size, sequence)
        except Exception as error:
            self.close(error)
        finally:
            self._free_bytes += size + _OVERHEAD
            self._freed.set()

    async def _answer(self, request: Any, decoded: Decoded, size: int, sequence: object) -> None:
        previous, last, failure = None, b"", None
        is_submitted = False
        is_step = sequence is not None and self._steps[sequence] > 0
        self._steps[sequence] += 1
        try:
            if isinstance(decoded, Exception):
                raise decoded
            with Ticket(self._inference, is_step) as ticket:
                call, wants_end_marker = decoded
                ticket.hold(size + is_step * (UNCOUNTED + _OVERHEAD))
                self._rules.forward(self._headers, call)
                responses = ticket.stream(call, self._headers)
                is_submitted = True
                previous = None if ticket.is_decoupled else self._take_turn()
                async for response in responses:
                    if response.flags_only and ticket.is_decoupled:
                        last = messages.encode_outputless(request, True) * wants_end_marker
                        continue
                    message = await self._message(request, response)
                    ticket.hold(len(message))
                    if ticket.is_decoupled:
                        await self.unsent.put(message)
                        ticket.hold(-len(message))
                    else:
                        last = message
        except Exception as error:
            del decoded  # It may be this error, whose traceback holds this frame.
            previous = previous if is_submitted else self._take_turn()
            if self._fails_on_error:
                failure = error
            else:
                last = messages.encode_outputless(request, True, report(error, request.id)[1])
        finally:
            self._steps[sequence] -= 1
            if not self._steps[sequence]:
                del self._steps[sequence]
            self._free_places += sequence is None
            self._freed.set()
        await self._send_in_turn(previous, last, size)
        if failure is not None:
            raise failure

    async def _message(self, request: Any, response: InferenceResponse) -> bytes:
        if response.error is None:
            return await encoded(self._inference, messages.encode_streamed, response)
        if self._fails_on_error:
            raise copy.copy(response.error)
        return messages.encode_outputless(
            request, response.final, report(response.error, request.id)[1]
        )

    async def _send_in_turn(
        self, previous: asyncio.Task[object] | None, message: bytes, request_size: int
    ) -> None:
        with Lease(self._inference.buffers) as waiting:
            waiting.hold(UNCOUNTED + _OVERHEAD + request_size + len(message), is_refusable=False)
            self._free_bytes -= len(message)
            if previous is not None and not previous.done():
                await asyncio.wait([previous])
            if message:
                await self.unsent.put(message)
            self._free_bytes += len(message)

    def _take_turn(self) -> asyncio.Task[object] | None:
        """The task whose response must go before that of this one."""
        previous, self._last_in_order = self._last_in_order, asyncio.current_task()
        return previous
