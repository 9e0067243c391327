"""One `ModelStreamInfer` call, which carries any number of requests and their responses."""

import asyncio
from collections.abc import AsyncIterator

from ... import UnavailableError
from .._protocol import grpc_messages as messages
from .._protocol.errors import report
from .._protocol.headers import HeaderRules, Headers
from .._service.backlog import Backlog, ClientTooSlow
from .._service.inference import STOPPING, Inference, Ticket


class InferStream:
    """Answers each request on a task of its own, into `backlog`.

    As in Triton, the responses of models that are not decoupled keep the order of their requests.
    """

    def __init__(
        self,
        inference: Inference,
        rules: HeaderRules,
        headers: Headers,
        requests: AsyncIterator[bytes],
    ) -> None:
        self.backlog = Backlog()
        self._inference = inference
        self._rules = rules
        self._headers = headers
        self._fails_on_error = headers.get(b"triton_grpc_error") == b"true"
        # Past its share, a stream is no longer read, which is kinder than refusing.
        self._places = asyncio.Semaphore(max(1, inference.max_requests // 4))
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
        """Cancel every request. The client gets `error` after what is in the backlog."""
        self.backlog.end(error)
        for task in (self._reader, *self._answering):
            task.cancel()

    async def _read(self, requests: AsyncIterator[bytes]) -> None:
        try:
            await self._places.acquire()
            async for data in requests:
                # Tasks begin in this order, and each submits before it first waits.
                task = asyncio.create_task(self._answer_or_close(data))
                self._answering.add(task)
                task.add_done_callback(self._answered)
                await self._places.acquire()
        except Exception as error:
            self.close(error)

    def _answered(self, task: asyncio.Task[None]) -> None:
        self._answering.discard(task)
        self._places.release()
        self._end_if_done(task)

    def _end_if_done(self, _: object) -> None:
        if self._reader.done() and not self._answering:
            self.backlog.end(self._verdict)

    async def _answer_or_close(self, data: bytes) -> None:
        try:
            await self._answer(messages.parse(messages.InferRequest, data))
        except Exception as error:
            self.close(error)

    async def _answer(self, request: object) -> None:
        previous = None
        is_submitted = False
        try:
            with Ticket(self._inference) as ticket:
                call, wants_end_marker = messages.decode_infer(request)
                self._rules.forward(self._headers, call)
                call.options["raise_on_error"] = self._fails_on_error
                responses = ticket.stream(call, self._headers)
                is_submitted = True
                previous = None if ticket.is_decoupled else self._take_turn()
                async for response in responses:
                    is_final = response.final or not ticket.is_decoupled
                    if response.error is not None:
                        problem = report(response.error)[1]
                        message = messages.encode_outputless(request, is_final, problem)
                    elif not ticket.is_end_marker(response):
                        message = messages.encode_streamed(response, is_final)
                    elif wants_end_marker:
                        message = messages.encode_outputless(request, is_final)
                    else:
                        break
                    await _wait_for(previous)
                    await self.backlog.put(message)
                    if is_final:
                        break
        except ClientTooSlow:
            raise
        except Exception as error:
            await _wait_for(previous if is_submitted else self._take_turn())
            if self._fails_on_error:
                raise
            await self.backlog.put(messages.encode_outputless(request, True, report(error)[1]))

    def _take_turn(self) -> asyncio.Task[object] | None:
        """The task whose response must go before that of this one."""
        previous, self._last_in_order = self._last_in_order, asyncio.current_task()
        return previous


async def _wait_for(task: asyncio.Task[object] | None) -> None:
    if task is not None and not task.done():
        await asyncio.wait([task])
