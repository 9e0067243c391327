"""Look for definitions in our own C++. This reads text, so that `check` needs no compiler."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

_COMMENTS_AND_STRINGS = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
# A return type, the name, parameters with one level of brackets inside, qualifiers, and a body.
_DEFINITION = r"[\w*&>]\s+{}\s*\((?:[^(){{}};]|\([^()]*\))*\)[\s\w:<>*&-]*\{{"


def undefined(names: Iterable[str], directory: Path) -> list[str]:
    """Those of `names`, such as `f` or `Class::f`, that no file below `directory` defines."""
    paths = sorted(path for path in directory.rglob("*") if path.suffix in (".h", ".cpp"))
    text = "\n".join(path.read_text(encoding="utf-8") for path in paths)
    code = _COMMENTS_AND_STRINGS.sub("", text)
    return [name for name in names if not _is_defined(name, code)]


def _is_defined(name: str, code: str) -> bool:
    if re.search(_DEFINITION.format(re.escape(name)), code):
        return True
    scope, _, member = name.rpartition("::")
    # A formatted class or namespace ends with a brace in the first column.
    block = rf"^(?:class|struct|namespace) (?:\w+::)*{re.escape(scope)}\b[^;{{]*\{{(.*?)^\}}"
    bodies = re.findall(block, code, re.MULTILINE | re.DOTALL) if scope else []
    return any(re.search(_DEFINITION.format(re.escape(member)), body) for body in bodies)
