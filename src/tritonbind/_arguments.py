"""Arguments as users spell them, turned into exactly one type or refused with the reason."""

from __future__ import annotations

import enum
import json
import operator
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy

from .capi import InvalidArgumentError, TritonError

_Enum = TypeVar("_Enum", bound=enum.Enum)


def to_integer(value: object, what: str, minimum: int = 0, maximum: int = 2**64 - 1) -> int:
    """Accept Python and NumPy integers, but no bool and no float."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{what} must be an integer, not {type(value).__name__}")
    number = operator.index(value)
    if not minimum <= number <= maximum:
        raise InvalidArgumentError(f"{what} must be from {minimum} to {maximum}, not {number}")
    return number


def to_enum(enum_type: type[_Enum], value: object, what: str) -> _Enum:
    """Accept a member, its number, or its name in any case."""
    if isinstance(value, enum_type):
        return value
    if isinstance(value, enum.Enum | bool) or not (
        isinstance(value, str) or hasattr(value, "__index__")
    ):
        raise TypeError(f"{what} must be a {enum_type.__name__}, not {type(value).__name__}")
    key = value.upper() if isinstance(value, str) else operator.index(value)
    for name, member in enum_type.__members__.items():
        if key in (name.upper(), member.value):
            return member
    raise InvalidArgumentError(
        f"{what} must be one of {', '.join(enum_type.__members__)}, not {value!r}"
    )


def to_flags(flags_type: type[enum.IntFlag], value: object, what: str) -> int:
    """Accept members of one enum of flags, or a plain integer."""
    if isinstance(value, enum.Enum) and not isinstance(value, flags_type):
        raise TypeError(f"{what} must be a {flags_type.__name__}, not {type(value).__name__}")
    return to_integer(value, what, 0, 2**32 - 1)


def to_version(value: object) -> int:
    """Accept a model version as Triton's index and metadata spell it, or as a number."""
    if isinstance(value, str):
        if not (value.isascii() and value.removeprefix("-").isdigit()):
            raise InvalidArgumentError(f"the model version must be a number, not {value!r}")
        value = int(value)
    return to_integer(value, "the model version", -1, 2**63 - 1)


def to_switch(value: object, name: str) -> bool:
    """Accept a bool, 0 or 1. Text such as "false" would count as true, so it is refused."""
    if isinstance(value, int | numpy.integer | numpy.bool_) and value in (0, 1):
        return bool(value)
    raise TypeError(f"{name} must be True or False, not {value!r}")


@contextmanager
def naming_option(name: str) -> Iterator[None]:
    """Put the option's name into errors about its value."""
    try:
        yield
    except (TypeError, ValueError, OverflowError, TritonError) as error:
        kind = ValueError if isinstance(error, UnicodeError) else type(error)
        raise kind(f"option {name}: {error}") from None


def items_of(mapping: object) -> Iterable[tuple[Any, Any]]:
    """The items of what must be a mapping."""
    if not isinstance(mapping, Mapping):
        raise TypeError(f"expected a dict, not {type(mapping).__name__}")
    return mapping.items()


def to_json(value: object) -> str:
    """JSON in which paths and NumPy values stand for what they hold."""
    return json.dumps(value, default=_plain, ensure_ascii=False, allow_nan=False)


def _plain(value: object) -> object:
    if isinstance(value, numpy.generic | numpy.ndarray):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{value!r} cannot be written as JSON")
