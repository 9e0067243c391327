"""C names as Python and C++ names."""

from __future__ import annotations

import keyword
import os
import re

from .snapshot import Enum, Parameter

# Words that C's spelling would split wrongly.
_WORDS = {"UInt": "Uint"}

# What a wrapper's body refers to, so no parameter may hide it.
_TAKEN_IN_CPP = frozenset(
    "c change check created lease memory nb own owned result self std step target".split()  # noqa: SIM905
)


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


def keyword_of(parameter: Parameter) -> str:
    """A parameter's Python keyword: its first C name, so that a rename breaks no program."""
    return python_name((*parameter.former_names, parameter.name)[0])


def variable_of(parameter: Parameter) -> str:
    """A parameter's name inside a C++ wrapper."""
    name = keyword_of(parameter)
    return f"{name}_" if name in _TAKEN_IN_CPP else name


def enumerator_prefix(enum: Enum) -> str:
    """The leading words that an enum's members share, leaving each at least one."""
    stems = [enumerator.name.split("_")[:-1] for enumerator in enum.enumerators]
    return "".join(f"{word}_" for word in os.path.commonprefix(stems))  # noqa: RUF071


def sentence(name: str) -> str:
    """A summary for a name that has no rule."""
    return name.strip("_").replace("_", " ").capitalize() + "."
