"""The facts of one C header.

Types are strings in one normal form: typedef spellings kept, no `struct` or `enum` keyword, no
top-level `const`, and stars attached, as in `const char*` and `TRITONSERVER_Server**`. Each is
built in, comes from <stdint.h> or <stddef.h>, or is declared in this snapshot or in that of another
Triton header. A declaration that needs any other type is `Opaque`.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from .variant import Variant

# The oldest core that tritonbind loads.
OLDEST_RELEASE = "r23.10"


@dataclass(frozen=True)
class Parameter:
    """A parameter. `former_names` are its names in earlier headers, oldest first.

    One that is written as an array has a pointer's `type`, and an `extent`, which is 0 for `[]`.
    """

    name: str
    type: str
    direction: Literal["in", "out"]
    former_names: tuple[str, ...] = ()
    extent: int | None = None


@dataclass(frozen=True)
class Function:
    """A function or a callback typedef. `since` is the release that added it, such as r24.02.

    With `cpp_linkage` it stands outside `extern "C"`, so no library exports it under its name.
    """

    name: str
    returns: str
    parameters: tuple[Parameter, ...]
    since: str | None = None
    deprecated: bool = False
    cpp_linkage: bool = False

    @property
    def types(self) -> tuple[str, ...]:
        """The return type, then each parameter's type: all that a compiled caller depends on."""
        return (self.returns, *(parameter.type for parameter in self.parameters))


@dataclass(frozen=True)
class Enumerator:
    """One named value of an enum."""

    name: str
    value: int
    deprecated: bool = False


@dataclass(frozen=True)
class Enum:
    """An enum, named by its typedef."""

    name: str
    enumerators: tuple[Enumerator, ...]


@dataclass(frozen=True)
class Constant:
    """A macro with a value, a `static const`, or a member of an anonymous enum.

    `type` is a built-in one, such as `unsigned long`, `bool`, `double` or `const char*`.
    """

    name: str
    type: str
    value: int | float | str


@dataclass(frozen=True)
class Typedef:
    """Another name for `type`, which may itself be a typedef of this header."""

    name: str
    type: str
    deprecated: bool = False


@dataclass(frozen=True)
class StructField:
    """A field, `offset` bytes into its struct. With a `length` it is an array of `type`."""

    name: str
    type: str
    offset: int
    length: int | None = None


@dataclass(frozen=True)
class Struct:
    """A struct with fields, as laid out on 64-bit Linux. Sizes are in bytes."""

    name: str
    size: int
    alignment: int
    fields: tuple[StructField, ...]
    deprecated: bool = False


@dataclass(frozen=True)
class Opaque:
    """A declaration that no other fact can hold, or a conditional block that was not entered.

    `reason` says what it is, as in "a union". `digest` changes whenever its tokens do.
    """

    name: str
    reason: str
    digest: str


@dataclass(frozen=True)
class Unread:
    """What the other facts leave out of a declaration, a member or the whole file.

    `words` are the names in it, such as `nonnull`. `digest` changes whenever any of it does.
    """

    subject: str
    words: tuple[str, ...] = ()
    digest: str = ""
    deprecated: bool = False

    @classmethod
    def of(cls, subject: str, tokens: Sequence[str], *, deprecated: bool = False) -> Unread:
        """From the tokens that were left over."""
        words = tuple(sorted({each for each in tokens if each.isidentifier()}))
        return cls(subject, words, digest(tokens) if tokens else "", deprecated)

    @property
    def name(self) -> str:
        """Not its subject's, since both are listed among a file's declarations."""
        return f"{self.subject} (unread)"


def digest(tokens: Iterable[object]) -> str:
    """A short stand-in for text that a snapshot does not keep."""
    return hashlib.sha256(" ".join(map(str, tokens)).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Snapshot:
    """Every declaration of a header, in header order and under its full C name.

    `conditionals` says how they differ when macros that the header tests are defined, and
    `releases` how they were in each supported release.
    """

    header: str
    prefix: str
    api_version: tuple[int, int]
    handles: tuple[str, ...]
    enums: tuple[Enum, ...]
    callbacks: tuple[Function, ...]
    functions: tuple[Function, ...]
    constants: tuple[Constant, ...] = ()
    typedefs: tuple[Typedef, ...] = ()
    structs: tuple[Struct, ...] = ()
    opaque: tuple[Opaque, ...] = ()
    unread: tuple[Unread, ...] = ()
    conditionals: tuple[Variant[Snapshot], ...] = ()
    releases: tuple[Variant[Snapshot], ...] = ()
