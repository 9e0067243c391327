"""Models of every kind of type. A worker imports this file."""

from __future__ import annotations

import asyncio
import dataclasses
import datetime
import os
import threading
from collections.abc import AsyncIterator, Iterator
from typing import Annotated, Literal, TypedDict

import numpy as np
import pydantic
from numpy.typing import NDArray
from typing_extensions import NotRequired

import tritonbind
from tritonbind import model

batches = []
calls = []
gate = threading.Event()


@model(examples=[{"name": "Ada"}], version=7)
def greet(name: str, times: Annotated[int, pydantic.Field(ge=1, le=3)] = 1) -> str:
    """Says <b>hello</b>, *politely*. <img src=x onerror="document.title='ran'">"""
    calls.append(name)
    return " ".join([f"hello {name}"] * times)


@model
def top(scores: list[float], k: int = 1, order: Literal["up", "down"] = "down") -> list[float]:
    return sorted(scores, reverse=order == "down")[:k]


@model
def maybe(a: int | None, b: float | None = None, c: bool | None = True) -> str | None:
    return None if a == 0 else repr((a, b, c))


@model
def reverse(data: bytes) -> bytes:
    return data[::-1]


@model
def ragged(rows: list[list[int]]) -> dict[str, list[list[int]]]:
    return {"rows": rows}


@model
def double(x: NDArray[np.float32]) -> NDArray[np.float32]:
    x *= 2
    return x


@model
def transpose(
    x: np.ndarray[tuple[int, Literal[2]], np.dtype[np.int8]],
) -> np.ndarray[tuple[Literal[2], int], np.dtype[np.int8]]:
    return x.T


@model
def nothing() -> None:
    pass


class Address(pydantic.BaseModel):
    zip_code: int = pydantic.Field(gt=0, alias="zip")
    since: datetime.date | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def unchanged(cls, given):
        return given


class Plan(TypedDict):
    kind: Literal["free", "paid"]
    usage: NDArray[np.float32]


@dataclasses.dataclass
class Customer:
    age: Annotated[int, pydantic.Field(ge=0), pydantic.AfterValidator(lambda age: age + 1)]
    addresses: list[Address] = dataclasses.field(default_factory=list)
    plan: Plan | None = None
    photo: bytes = b""


@dataclasses.dataclass
class Verdict:
    score: float
    customer: Customer | None = None


@model
def judge(customer: Customer) -> Verdict:
    assert type(customer) is Customer
    assert all(type(each) is Address for each in customer.addresses)
    usage = customer.plan["usage"].sum() if customer.plan else 0
    return Verdict(np.float32(customer.age) + usage)


@model
def same_address(address: Address) -> Address:
    return address


@model
def same_plan(plan: Plan) -> Plan:
    return plan


class Tree(TypedDict):
    value: NotRequired[float]
    children: NotRequired[list[Tree]]


@model
def same_tree(tree: Tree) -> Tree:
    return tree


@model(name="lengths", max_batch_size=32, max_queue_delay_microseconds=2000)
class Lengths:
    def __init__(self) -> None:
        self.scale = 1

    def __call__(self, words: list[list[str]], plus: list[int] = (0,)) -> list[int | Exception]:
        batches.append(len(words))
        if ["raise"] in words:
            raise RuntimeError("the whole batch")
        return [
            tritonbind.InvalidArgumentError("no bad words") if "bad" in row else len(row) + more
            for row, more in zip(words, plus, strict=True)
        ]


@model(max_batch_size=8)
async def negate(x: list[NDArray[np.int64]]) -> list[NDArray[np.int64]]:
    return [-each for each in x]


@model(max_batch_size=4)
def constant(x: list[int] = (5,)) -> list[int]:
    return x


@model(examples=[{"limit": 2}])
def count(limit: int) -> Iterator[int]:
    return iter(range(limit))


@model(timeout=0.3, examples=[{"limit": 1}])
async def ticks(limit: int, then: Literal["end", "fail", "wait"] = "end") -> AsyncIterator[Verdict]:
    for number in range(limit):
        yield Verdict(number)
    if then == "fail":
        raise RuntimeError("out of ticks")
    await asyncio.sleep(60 * (then == "wait"))


@model(max_batch_size=4, max_queue_delay_microseconds=2000)
def spell(word: list[str]) -> Iterator[list[str | Exception]]:
    for position in range(2):
        yield [each[position : position + 1] or ValueError("too short") for each in word]


@model(timeout=0.2)
def held(x: int) -> int:
    calls.append(x)
    gate.wait(30)
    return x


@model
def wrong(kind: str) -> Verdict:
    return {"type": Verdict("high"), "none": None}[kind]


@model(examples=[{"text": "abc"}])
def caller(text: str) -> list[str]:
    return [
        tritonbind.call("greet", name=text),
        str(tritonbind.call(Lengths, words=[*text])),
        str(tritonbind.call("judge", customer=Customer(1)).score),
        str(tritonbind.call("identity", INPUT0=[1, 2])["OUTPUT0"].tolist()),
        str(tritonbind.call("batching", INPUT0=np.ones((2, 1)))["OUTPUT0"].tolist()),
        str([*tritonbind.call(count, limit=2)]),
    ]


@model(examples=[{"times": 1}])
async def async_caller(times: int) -> list[str]:
    numbers = [str(each) async for each in await tritonbind.async_call(count, limit=2)]
    return [await tritonbind.async_call(greet, name="x", times=times), *numbers]


@model(python_backend="worker", examples=[{}])
async def remote(x: NDArray[np.float32] | None = None) -> list[str]:
    shape = (await tritonbind.async_call("double", x=[[1]] if x is None else x)).shape
    return [str(os.getpid()), str(IMPORTED_BY), str(shape), *caller("ab")[:4]]


IMPORTED_BY = os.getpid()
ALL = [each for each in [*globals().values()] if hasattr(each, "__tritonbind_model__")]
