"""The shape that a value gets as a model's input, whichever way it came."""

import functools
import math
from collections.abc import Sequence


def fit_shape(shape: Sequence[int], declared: Sequence[int], is_batched: bool) -> tuple[int, ...]:
    """`shape` as the model's `declared` one, which includes the batch and has -1 for any size.

    Dimensions of 1 may be left out, and flat data may fill one free dimension. Rows are never
    regrouped and nothing is guessed: any other shape raises `ValueError`.
    """
    return _fit(tuple(shape), tuple(declared), is_batched)


@functools.lru_cache(1024)
def _fit(shape: tuple[int, ...], declared: tuple[int, ...], is_batched: bool) -> tuple[int, ...]:
    candidates = [shape]
    if is_batched:
        candidates.append((1, *shape))
    if declared and declared[-1] == 1:
        candidates.append((*shape, 1))
    problem = "does not fit"
    if len(shape) <= 1:
        count, extents = math.prod(shape), list(declared)
        if is_batched and extents.count(-1) > 1:
            extents[0] = 1
        if extents.count(-1) <= 1 or count == 1:
            rest = count // (abs(math.prod(extents)) or 1)
            candidates.append(tuple(rest if extent == -1 else extent for extent in extents))
        else:
            problem = "is flat, and so does not tell the free dimensions of"
    for candidate in candidates:
        if (
            len(candidate) == len(declared)
            and all(size in (-1, given) for given, size in zip(candidate, declared, strict=True))
            and math.prod(candidate) == math.prod(shape)
        ):
            return candidate
    raise ValueError(f"the value, of shape {list(shape)}, {problem} the model's {list(declared)}")
