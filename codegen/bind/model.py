"""What the templates render: a header's declarations with every decision made."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from .c_types import is_integer
from .naming import type_variables
from .problems import Problem

Fate = Literal["generated", "hand-written", "declared", "entry point", "left out", "asked about"]
# "lease" and "handles" point into Python's handles, and "bytes" and "memory" into its buffers.
# A "buffer" is one that Triton fills.
Kind = Literal[
    "value", "text", "flags", "array", "lease", "handles", "bytes", "buffer", "memory", "callback"
]


@dataclass(frozen=True)
class Keyword:
    """A Python parameter. `default` is Python source."""

    name: str
    annotation: str
    default: str | None = None
    keyword_only: bool = False


@dataclass(frozen=True)
class Value:
    """A C++ expression whose value goes to Python, and its type there."""

    expression: str
    annotation: str

    def or_none(self, pointer: str) -> Value:
        """This value, or None where `pointer` is null."""
        expression = f"{pointer} ? std::optional({self.expression}) : std::nullopt"
        return Value(expression, f"{self.annotation} | None")


@dataclass(frozen=True)
class Crossing:
    """One C parameter's share of a wrapper."""

    argument: str
    kind: Kind = "value"
    declaration: str | None = None
    keyword: Keyword | None = None
    before: tuple[str, ...] = ()
    result: Value | None = None
    after: tuple[str, ...] = ()

    @property
    def is_lent(self) -> bool:
        """Whether the argument is valid only for the call."""
        return self.kind in ("lease", "handles", "bytes")


@dataclass(frozen=True)
class Wrapper:
    """A generated C++ function."""

    name: str
    parameters: tuple[str, ...]
    body: tuple[str, ...]
    returns: str = "auto"


@dataclass(frozen=True)
class CallbackType:
    """A callback type. `target` is the C++ function that Triton is given, if there is one."""

    name: str
    annotation: str
    doc: str | None
    target: str | None = None
    trampoline: Wrapper | None = None

    @property
    def subscripted(self) -> str:
        """The name with its type variables, as the annotation of a parameter."""
        variables = ", ".join(type_variables(self.annotation))
        return f"{self.name}[{variables}]" if variables else self.name


@dataclass(frozen=True)
class Member:
    """A function, method or property in Python. `target` is the C++ callable behind it."""

    name: str
    target: str
    keywords: tuple[Keyword, ...]
    returns: str
    doc: tuple[str, ...]
    is_method: bool
    is_property: bool = False
    setter: Member | None = None
    deprecated: str | None = None

    @property
    def has_generic_default(self) -> bool:
        """Whether a user pointer defaults to None, which mypy cannot express."""
        return any(
            k.default and k.annotation in type_variables(k.annotation) for k in self.keywords
        )


@dataclass
class Class:
    """The Python class of a handle."""

    name: str
    c_name: str
    deleter: str
    doc: str
    cpp_class: bool
    collectable: bool
    blocking: bool
    type_variables: list[str]
    members: list[Member] = field(default_factory=list)

    def is_overloaded(self, member: Member) -> bool:
        """Whether another member has this one's name."""
        return sum(other.name == member.name for other in self.members) > 1


@dataclass(frozen=True)
class StructClass:
    """The Python class of a struct: its constructor, then a property for each field."""

    name: str
    c_name: str
    doc: str
    members: tuple[Member, ...]
    deprecated: str | None


@dataclass(frozen=True)
class NamedValue:
    """A constant, or a typedef whose `value` is the name of its Python type."""

    name: str
    c_name: str
    doc: str
    value: float | str


@dataclass(frozen=True)
class EnumMember:
    """One enumerator."""

    name: str
    c_name: str
    value: int
    doc: str


@dataclass(frozen=True)
class EnumClass:
    """The Python class of an enum."""

    name: str
    c_name: str
    doc: str
    is_flags: bool
    members: tuple[EnumMember, ...]


@dataclass(frozen=True)
class ExceptionClass:
    """The exception of one error code."""

    name: str
    c_name: str
    doc: str


@dataclass(frozen=True)
class Row:
    """One line of the report."""

    kind: str
    c_name: str
    python: str
    fate: Fate
    since: str | None = None
    reason: str | None = None


@dataclass
class Binding:
    """Everything that is generated from one header."""

    classes: dict[str, Class] = field(default_factory=dict)
    enums: dict[str, EnumClass] = field(default_factory=dict)
    constants: dict[str, NamedValue] = field(default_factory=dict)
    aliases: dict[str, NamedValue] = field(default_factory=dict)
    structs: dict[str, StructClass] = field(default_factory=dict)
    exceptions: list[ExceptionClass] = field(default_factory=list)
    callbacks: dict[str, CallbackType] = field(default_factory=dict)
    functions: list[Member] = field(default_factory=list)
    wrappers: list[Wrapper] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    questions: list[Problem] = field(default_factory=list)
    to_review: dict[str, str] = field(default_factory=dict)
    # Functions and parameters whose documentation is no more than their name.
    unexplained: list[str] = field(default_factory=list)

    def describe_clash(self, python: str) -> str:
        """Say that a Python name is taken, and by which declaration if by any."""
        holder = next((f" by {row.c_name}" for row in self.rows if row.python == python), "")
        return f"the Python name {python} is taken{holder}"

    def value_annotation(self, c_type: str) -> str | None:
        """The Python type of what crosses by value: a number, a bool, an enum or a struct."""
        if is_integer(c_type):
            return "int"
        if bound := self.enums.get(c_type) or self.structs.get(c_type):
            return bound.name
        return {"bool": "bool", "float": "float", "double": "float"}.get(c_type)

    def type_variables(self) -> list[str]:
        """Those that the stubs have to define."""
        members = [*self.functions, *(m for each in self.classes.values() for m in each.members)]
        annotations = [keyword.annotation for member in members for keyword in member.keywords]
        annotations += [callback.annotation for callback in self.callbacks.values()]
        annotations += [name for each in self.classes.values() for name in each.type_variables]
        return sorted(type_variables(" ".join(annotations)))

    def top_level_names(self) -> list[str]:
        """The names that the module exports."""
        groups = (
            self.callbacks,
            self.classes,
            self.enums,
            self.structs,
            self.aliases,
            self.constants,
        )
        named = (*(group.values() for group in groups), self.exceptions, self.functions)
        return ["Output", "TritonError", *(item.name for group in named for item in group)]
