"""Decisions in, the text of every generated file out."""

from __future__ import annotations

import functools
import json
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import jinja2

from ..bind.c_types import in_order, structs_in_order
from ..bind.model import Class, Keyword, Member, StructClass
from ..bind.naming import type_variables, unprefixed
from ..bind.project import Project
from ..errors import CodegenError
from ..facts.snapshot import Constant, Function

_CPP_WIDTH = 92
_CPP_DEFAULTS = {"None": "nb::none()", "True": "true", "False": "false", "()": "nb::tuple()"}


def render(project: Project) -> dict[str, str]:
    """Render all generated files in memory, by their path under `generated/`."""
    environment = _environment()
    files: dict[str, str] = {}
    sources: dict[str, str] = {}

    def add(path: str, template: str, source: str, **context: object) -> None:
        if sources.setdefault(path, source) != source:
            raise CodegenError(f"{sources[path]} and {source} would both write generated/{path}")
        files[path] = environment.get_template(template).render(context)

    for api in project.apis:
        stem = Path(api.snapshot.header).stem
        templates = {
            f"include/triton/core/{stem}.h": "declarations.h.j2",
            f"native/{stem}_symbols.h": "symbols.h.j2",
        }
        if api.rules.bind:
            templates |= {
                f"native/{stem}_handles.h": "handles.h.j2",
                f"native/{stem}_bindings.cpp": "bindings.cpp.j2",
                "capi.pyi": "capi.pyi.j2",
                "enums.py": "enums.py.j2",
            }
        for path, template in templates.items():
            add(path, template, api.snapshot.header, stem=stem, **vars(api))
    add("config_types.py", "config_types.py.j2", "the .proto files", types=project.types)
    add("report.md", "report.md.j2", "the report", apis=project.apis)
    return files


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        unprefixed=unprefixed,
        in_order=in_order,
        structs_in_order=structs_in_order,
        python_literal=repr,
        cell=_cell,
        c_literal=_c_literal,
        c_parameters=_c_parameters,
        class_doc=_class_doc,
        cpp_string=_cpp_string,
        cpp_arguments=_cpp_arguments,
        docstring=_docstring,
        signature=_signature,
        text_signature=_text_signature,
        type_variables=type_variables,
        wrap_cpp=_wrap_cpp,
    )
    return environment


def _cell(text: str) -> str:
    """Text that stays within a Markdown cell."""
    return text.replace("|", "\\|").replace("\n", " ")


def _c_literal(constant: Constant) -> str:
    value = constant.value
    if isinstance(value, str):
        # Octal escapes mean the same to C and C++ in every encoding, and end after three digits.
        plain = re.sub(rb'[^ -~]|["\\?]', lambda found: b"\\%03o" % found[0][0], value.encode())
        return f'"{plain.decode()}"'
    suffix = "ULL" if isinstance(value, int) and abs(value) >= 2**63 else ""
    return f"(({constant.type}){json.dumps(value)}{suffix})"


def _c_parameters(function: Function) -> str:
    return ", ".join(f"{each.type} {each.name}" for each in function.parameters) or "void"


def _cpp_string(text: str) -> str:
    # A JSON string is a C++ string too.
    return json.dumps(text, ensure_ascii=False)


def _wrap_cpp(code: str) -> str:
    """Break a long line after commas that are outside strings."""
    lines = [""]
    for piece in re.findall(r'(?:"(?:\\.|[^"\\])*"|[^,])+,?|,', code):
        if lines[-1] and len(lines[-1] + piece) > _CPP_WIDTH:
            lines.append(piece.lstrip())
        else:
            lines[-1] += piece
    return "\n".join(lines)


def _cpp_arguments(member: Member) -> list[str]:
    arguments = []
    for keyword in member.keywords:
        if keyword.keyword_only and "nb::kw_only()" not in arguments:
            arguments.append("nb::kw_only()")
        argument = f'nb::arg("{keyword.name}")'
        if keyword.default is not None:
            argument += f" = {_cpp_default(keyword.default)}"
        elif re.search(r"\bNone\b|^object$|^_\w*Userp$", keyword.annotation):
            argument += ".none()"
        arguments.append(argument)
    return arguments


def _cpp_default(default: str) -> str:
    if default not in _CPP_DEFAULTS and not re.fullmatch(r"-?\d+", default):
        raise CodegenError(f"a default must be an integer or one of {', '.join(_CPP_DEFAULTS)}")
    return _CPP_DEFAULTS.get(default, default)


def _docstring(lines: str | Sequence[str]) -> str:
    text = lines if isinstance(lines, str) else "\n".join(lines)
    escaped = _cpp_string(text)[1:-1]
    # Split on the escapes of the text's own line breaks, not on an escaped backslash before an n.
    escaped = re.sub(r"\\(.)", lambda match: "\n" if match[1] == "n" else match[0], escaped)
    return f'"""{escaped}\n"""' if "\n" in escaped else f'"""{escaped}"""'


def _signature(member: Member) -> str:
    return f"def {member.name}({', '.join(_parameters(member, _annotated))}) -> {member.returns}"


def _text_signature(overloads: Sequence[Member]) -> str:
    """For `inspect`, which knows no overloads: it gets the parameters that they all begin with."""
    lists = [_parameters(member, _bare) for member in overloads]
    shared = list(os.path.commonprefix(lists))  # noqa: RUF071
    rest = [] if all(each == shared for each in lists) else ["*args", "**kwargs"]
    return f"({', '.join(shared + rest)})"


def _class_doc(owner: Class | StructClass) -> str:
    """CPython takes a signature off the start. On 3.10, `inspect` looks nowhere else."""
    forms = [replace(each, is_method=False) for each in owner.members if each.name == "__init__"]
    return f"{owner.name}{_text_signature(forms)}\n--\n\n{owner.doc}" if forms else owner.doc


def _parameters(member: Member, spell: Callable[[Keyword], str]) -> list[str]:
    parameters = ["self"] if member.is_method else []
    for keyword in member.keywords:
        if keyword.keyword_only and "*" not in parameters:
            parameters.append("*")
        parameters.append(spell(keyword))
    return parameters


def _annotated(keyword: Keyword) -> str:
    default = "" if keyword.default is None else f" = {keyword.default}"
    return f"{keyword.name}: {keyword.annotation}{default}"


def _bare(keyword: Keyword) -> str:
    return keyword.name if keyword.default is None else f"{keyword.name}={keyword.default}"
