"""The inputs that a library takes in another form than Triton gives them: text and scalars."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any

import numpy

from ....capi import InvalidArgumentError
from .model import Arrays

if TYPE_CHECKING:
    from numpy.typing import NDArray


def decode_texts(names: Iterable[str], arrays: Arrays) -> None:
    """Turn those arrays of `bytes` into arrays of `str`."""
    for name in arrays.keys() & names:
        try:
            texts = [each.decode() for each in arrays[name].flat]
        except UnicodeDecodeError as error:
            raise InvalidArgumentError(
                f"input {name!r} is not UTF-8, as the model's strings must be: {error}"
            ) from None
        arrays[name] = numpy.array(texts, object).reshape(arrays[name].shape)


def scalar_values(names: Iterable[str], arrays: Arrays) -> Hashable:
    """A run has one value for each scalar, so only requests that agree on them can be merged."""
    return tuple(_only_value(name, arrays[name]) for name in names if name in arrays)


def unwrap_scalars(names: Iterable[str], arrays: Arrays) -> None:
    """Take the dimensions from those arrays, whose values agree."""
    for name in arrays.keys() & names:
        arrays[name] = arrays[name].ravel()[:1].reshape(())


def _only_value(name: str, array: NDArray[Any]) -> str:
    """As text, which tells -0.0 from 0.0, and finds NaN equal to itself."""
    distinct = set(map(repr, array.ravel().tolist()))
    if len(distinct) != 1:
        raise InvalidArgumentError(
            f"input {name!r} is a scalar in the graph, so all rows need one and the same value"
        )
    return distinct.pop()
