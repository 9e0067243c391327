"""Sends a model's responses as server-sent events."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable

from ... import InferenceResponse
from .._service.inference import Encode, Inference, Ticket
from .._service.send_queue import SendQueue
from .exchange import HttpExchange, Watcher

Submit = Callable[[Ticket], Awaitable[tuple[AsyncIterator[InferenceResponse], Encode]]]


async def send_events(
    inference: Inference, watcher: Watcher, exchange: HttpExchange, submit: Submit
) -> None:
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
                    code, event = 200, await ticket.encoded(encode, response)
                else:
                    code, event = exchange.failure(response.error)
                status = status or code
                await unsent.put(b"data: %b\n\n" % event)
                ticket.hold(held - ticket.size)
        except Exception as error:
            ticket.cancel(error)
        finally:
            unsent.end()

    ticket = Ticket(inference)
    with (
        SendQueue(inference.buffers, inference.limits.idle_timeout, ticket.cancel) as unsent,
        ticket,
    ):
        responses, encode = await submit(ticket)
        producer, departures = asyncio.create_task(produce()), watcher.watch(ticket, exchange)
        try:
            async for event in unsent:
                await exchange.start_events(status or 200)
                await exchange.write(event)
        finally:
            departures.remove(ticket)
            producer.cancel()
    await exchange.start_events(200)
    await exchange.finish()
