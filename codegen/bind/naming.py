"""C names as Python and C++ names."""

from __future__ import annotations

import keyword
import os
import re

from ..facts.snapshot import Enum, Parameter

# Words that C's spelling would split wrongly.
_WORDS = {"UInt": "Uint"}

# What a wrapper's body refers to, so no parameter may hide it.
_TAKEN_IN_CPP = frozenset(
    """bytes_of call callee change check closure count_as created lease lock made memory own
    owned refuse registration require_size require_text result returned self step target text_of
    text_within to_bits to_flags to_size to_str tuple_of without_gil
    """.split()  # noqa: SIM905
)

# What the stubs refer to, so no function, method or class may hide it.
TAKEN_IN_STUBS = frozenset(
    """Any Callable Exception Final Future Generic Literal NativeType PathLike Self Sequence
    TensorSource TypeAlias TypeVar asyncio bool bytearray bytes deprecated enum final float int
    memoryview numpy object overload property str tuple
    """.split()  # noqa: SIM905
)

USERP = "_Userp"


def type_variables(annotation: str) -> list[str]:
    """Those of an annotation, in order. Each ties a callback's argument to a user pointer."""
    return list(dict.fromkeys(re.findall(r"\b_\w*Userp\b", annotation)))


def unprefixed(name: str) -> str:
    """`TRITONSERVER_ServerNew` is `ServerNew`."""
    return name.partition("_")[2] or name


def type_name(name: str) -> str:
    """`TRITONSERVER_Error_Code` is `ErrorCode`."""
    return unprefixed(name).removesuffix("_t").replace("_", "")


def snake_case(name: str) -> str:
    """`ModelIsReady` is `model_is_ready`."""
    for word, spelling in _WORDS.items():
        name = name.replace(word, spelling)
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def python_name(name: str) -> str:
    """Make a name legal in Python."""
    if name[0].isdigit():
        return f"_{name}"
    return f"{name}_" if keyword.iskeyword(name) or name == "self" else name


def member_name(name: str) -> str:
    """`IsReady` is `is_ready`, and `Import` is `import_`."""
    name = python_name(snake_case(name))
    return f"{name}_" if name in TAKEN_IN_STUBS else name


def keyword_of(parameter: Parameter) -> str:
    """A parameter's Python keyword: its first C name, so that a rename breaks no program."""
    return python_name((*parameter.former_names, parameter.name)[0])


def variable_of(parameter: Parameter) -> str:
    """A parameter's name inside a C++ wrapper."""
    name = keyword_of(parameter)
    return f"{name}_" if name in _TAKEN_IN_CPP else name


def enumerator_prefix(enum: Enum) -> str:
    """The leading words that an enum's members share, leaving each at least one.

    It ends at the last word that is in the enum's own name. Words shared by chance, as in
    READ_ONLY and READ_WRITE, stay, since the next enumerator would rename them.
    """
    stems = [enumerator.name.split("_")[:-1] for enumerator in enum.enumerators]
    shared = list(os.path.commonprefix(stems))  # noqa: RUF071
    own = snake_case(type_name(enum.name)).upper().split("_")
    named = [index for index, word in enumerate(shared) if word in (*own, "".join(own))]
    return "".join(f"{word}_" for word in (shared[: named[-1] + 1] if named else shared))


def sentence(name: str) -> str:
    """A summary for a name that has no rule."""
    return name.strip("_").replace("_", " ").capitalize() + "."
