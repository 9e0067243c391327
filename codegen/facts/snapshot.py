"""The facts of one C header.

Types are strings in one normal form: typedef spellings kept, no `struct` or `enum` keyword, no
top-level `const`, and stars attached, as in `const char*` and `TRITONSERVER_Server**`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

# The oldest core that tritonbind loads.
OLDEST_RELEASE = "r23.10"


@dataclass(frozen=True)
class Parameter:
    """A parameter. `former_names` are its names in earlier headers, oldest first."""

    name: str
    type: str
    direction: Literal["in", "out"]
    former_names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Function:
    """A function or a callback typedef. `since` is the release that added it, such as r24.02."""

    name: str
    returns: str
    parameters: tuple[Parameter, ...]
    since: str | None = None

    @property
    def types(self) -> tuple[str, ...]:
        """The return type, then each parameter's type: all that a compiled caller depends on."""
        return (self.returns, *(parameter.type for parameter in self.parameters))


@dataclass(frozen=True)
class Enumerator:
    """One named value of an enum."""

    name: str
    value: int


@dataclass(frozen=True)
class Enum:
    """An enum, named by its typedef."""

    name: str
    enumerators: tuple[Enumerator, ...]


@dataclass(frozen=True)
class Snapshot:
    """Every declaration of a header, in header order and under its full C name."""

    header: str
    prefix: str
    api_version: tuple[int, int]
    handles: tuple[str, ...]
    enums: tuple[Enum, ...]
    callbacks: tuple[Function, ...]
    functions: tuple[Function, ...]
