"""A FastAPI service that streams tokens, and stops the model when the client goes away.

Run it with `uvicorn token_service:app`, then try `curl -N 'localhost:8000/generate?prompt=a+b+c'`.
"""

import asyncio
import contextlib
import itertools
import json

from fastapi import FastAPI, Query, Request
from fastapi.responses import StreamingResponse

import tritonbind


async def parrot(prompt, max_tokens):
    """Stands in for a language model. Cancelling the request ends this generator.

    It is async, so a client that stops reading holds up only its own stream. A plain generator
    would hold one of the model's threads. Run blocking work with `await asyncio.to_thread(...)`.
    """
    words = itertools.cycle(prompt[0].decode().split())
    try:
        for word in itertools.islice(words, max_tokens[0]):
            await asyncio.sleep(0.02)
            yield {"token": [word]}
    except (asyncio.CancelledError, GeneratorExit):
        print("generation cancelled", flush=True)
        raise


@contextlib.asynccontextmanager
async def lifespan(app):
    async with tritonbind.Server() as server:
        model = server.add_model(
            "parrot",
            parrot,
            inputs={"prompt": ("BYTES", [1]), "max_tokens": ("INT32", [1])},
            outputs={"token": ("BYTES", [1])},
        )
        yield {"model": model}


app = FastAPI(lifespan=lifespan)


@app.get("/generate")
async def generate(request: Request, prompt: str, max_tokens: int = Query(16, ge=0, le=100_000)):
    async def events():
        inputs = {"prompt": prompt, "max_tokens": max_tokens}
        # A disconnect ends this generator, and leaving the block cancels the request.
        async with request.state.model.async_infer(inputs=inputs, max_buffered=16) as responses:
            async for response in responses:
                if response.outputs:  # The response that ends a stream may be empty.
                    token = response.outputs["token"].to_string_array().item()
                    yield f"data: {json.dumps(token)}\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")
