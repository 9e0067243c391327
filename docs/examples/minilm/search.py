"""Semantic search with MiniLM. Each text is a request of its own, and Triton batches them."""

import asyncio

import numpy
from download import MODELS, download

import tritonbind

QUESTION = "What should I cook tonight?"
DOCUMENTS = [
    "The train to Zürich leaves at noon.",
    "A simple recipe for pasta with tomatoes and basil.",
    "Interest rates rose again this quarter.",
]


async def embed(model, text):
    response = await model.async_infer(inputs={"TEXT": text})
    return response.outputs["VECTOR"].as_numpy()[0]


async def main():
    async with tritonbind.Server(model_repository=MODELS) as server:
        model = server.model("embed")
        question, *documents = await asyncio.gather(
            *(embed(model, text) for text in [QUESTION, *DOCUMENTS])
        )
    scores = numpy.stack(documents) @ question
    for index in numpy.argsort(-scores):
        print(f"{scores[index]:5.2f} {DOCUMENTS[index]}")


if __name__ == "__main__":
    download()
    asyncio.run(main())
