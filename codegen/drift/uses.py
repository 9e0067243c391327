"""Search a user's programs and model configs for Python names, without running anything."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import CodegenError
from ..facts.source import Place
from .change import Use

SUFFIXES = (".py", ".pbtxt")
_PACKAGES = ("tritonbind", "tritonserver")
# As `impact` writes them: Name, Name(), Name(keyword=), Name.member or Name["key"].
_NAME = re.compile(
    r"(?:capi\.|config\.)?(?P<owner>\w+)"
    r'(?:\((?:(?P<keyword>\w+)=)?\)|\.(?P<member>\w+)|\["(?P<key>\w+)"\])?'
    r"(?P<floats> \(floats\))?"
)
# The fields of these classes are keywords too, of the class and of these functions.
_TAKING_FIELDS = {
    "Options": ("Server",),
    "InferenceRequest": ("infer", "async_infer", "create_request", "map", "async_map"),
}
_FOREIGN = "(foreign)"


@dataclass
class Search:
    """What was found for each name, and how much was looked at."""

    uses: dict[str, list[Use]] = field(default_factory=dict)
    files: int = 0
    unread: list[str] = field(default_factory=list)

    def limits(self) -> list[str]:
        """Say how far the result can be trusted."""
        count = f"{self.files} file{'s' * (self.files != 1)}"
        return [
            f"Searched {count} by name. A possible use may be another library's; names built"
            " at run time, notebooks and installed packages are not seen.",
            *(f"Not searched: {each}" for each in self.unread),
        ]


def search(files: Iterable[Path], names: Collection[str]) -> Search:
    """Find the lines of .py and .pbtxt files that use any of `names`."""
    found = Search()
    patterns = [match for name in names if (match := _NAME.fullmatch(name))]
    for file in files:
        try:
            reader = _Config(file) if file.suffix.lower() == ".pbtxt" else _Program(file)
        except SyntaxError as error:
            found.unread.append(f"{file}:{error.lineno or 1}: {error.msg}")
            continue
        except (OSError, ValueError, RecursionError) as error:
            found.unread.append(f"{file}: {getattr(error, 'strerror', error)}")
            continue
        found.files += 1
        for pattern in patterns:
            # Of two hits on one line, the certain one comes last and stays.
            for line, certain in dict(sorted(reader.find(pattern))).items():
                use = Use(Place(file, line), pattern[0], certain)
                found.uses.setdefault(pattern[0], []).append(use)
    if not found.files:
        raise CodegenError(f"--uses: {(found.unread or ['no .py or .pbtxt file was found'])[0]}")
    return found


def _lines_setting(key: str, text: str) -> Iterator[int]:
    """The lines of a text config, counted from 0, that have this field or enumerator."""
    pattern = re.compile(rf"""^[^#]*(\b{key}["']?\s*([:{{\[<]|$)|:\s*["']?{key}\b)""")
    return (number for number, line in enumerate(text.split("\n")) if pattern.match(line))


class _Config:
    def __init__(self, file: Path) -> None:
        self._text = file.read_text(encoding="utf-8-sig")

    def find(self, name: re.Match[str]) -> Iterator[tuple[int, bool]]:
        if name["key"] and name["key"] in self._text:
            yield from ((line + 1, False) for line in _lines_setting(name["key"], self._text))


class _Program:
    """A file, with what its imports, assignments and annotations say about each variable."""

    def __init__(self, file: Path) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self._nodes = list(ast.walk(ast.parse(file.read_bytes())))
        self._imports: dict[str, str] = {}
        self._has_star = False
        for node in self._nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._add_imports(node)
        self._classes: dict[str, set[str | None]] = {}
        for node in self._nodes:
            self._add_variables(node)

    def find(self, name: re.Match[str]) -> Iterator[tuple[int, bool]]:
        """Each line that uses a name, and whether that is certain."""
        owner, member, key = name["owner"], name["member"], name["key"]
        keyword = name["keyword"] or (member if owner in _TAKING_FIELDS else key)
        is_plain = not (member or keyword)
        for node in self._nodes:
            if isinstance(node, ast.Call) and keyword:
                yield from self._keywords(node, owner, keyword, only_floats=bool(name["floats"]))
            elif name["floats"]:
                continue
            elif isinstance(node, ast.Attribute) and node.attr == member:
                if (receiver := self._class_of(node.value)) in (owner, None):
                    yield node.end_lineno or node.lineno, receiver == owner
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                if node.value in (member, key, keyword):
                    yield node.lineno, False
                elif key and key in node.value:
                    yield from ((node.lineno + it, False) for it in _lines_setting(key, node.value))
            elif isinstance(node, ast.expr) and is_plain and self._imported(node) == owner:
                yield node.lineno, True

    def _keywords(
        self, call: ast.Call, owner: str, keyword: str, *, only_floats: bool
    ) -> Iterator[tuple[int, bool]]:
        callee = self._imported(call.func)
        is_certain = callee in (owner, *_TAKING_FIELDS.get(owner, ()))
        for each in call.keywords if is_certain or callee is None else ():
            if each.arg == keyword and (not only_floats or _may_hold_float(each.value)):
                yield each.lineno, is_certain

    def _add_imports(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            module = alias.name if isinstance(node, ast.Import) else node.module or ""
            is_ours = module.partition(".")[0] in _PACKAGES
            self._has_star |= is_ours and alias.name == "*"
            # A name from another module may be one of ours that it passes on.
            if is_ours or isinstance(node, ast.Import):
                local = alias.asname or alias.name.partition(".")[0]
                self._imports[local] = alias.name.rpartition(".")[2] if is_ours else _FOREIGN

    def _add_variables(self, node: ast.AST) -> None:
        """A variable has a class if the whole file gives that name no other."""
        pairs: list[tuple[ast.expr | str, ast.expr | None]] = []
        if isinstance(node, ast.arg):
            pairs = [(node.arg, node.annotation)]
        elif isinstance(node, ast.AnnAssign):
            pairs = [(node.target, node.annotation)]
        elif isinstance(node, ast.Assign):
            pairs = [(target, _callee(node.value)) for target in node.targets]
        elif isinstance(node, ast.withitem) and node.optional_vars:
            pairs = [(node.optional_vars, _callee(node.context_expr))]
        elif isinstance(node, ast.For | ast.AsyncFor | ast.comprehension):
            pairs = [(node.target, None)]
        for target, kind in pairs:
            name = target if isinstance(target, str) else ast.unparse(target)
            self._classes.setdefault(name, set()).add(self._our_class(kind) if kind else None)

    def _imported(self, node: ast.expr) -> str | None:
        """The last part of a dotted name that begins with an import of ours."""
        if isinstance(node, ast.Attribute):
            parent = self._imported(node.value)
            return node.attr if parent not in (None, _FOREIGN) else None
        if not isinstance(node, ast.Name):
            return None
        return self._imports.get(
            node.id, node.id if self._has_star and node.id[0].isupper() else None
        )

    def _our_class(self, node: ast.expr) -> str | None:
        name = self._imported(node)
        return name if name and name[0].isupper() else None

    def _class_of(self, node: ast.expr) -> str | None:
        if isinstance(node, ast.Call):
            return self._our_class(node.func)
        if isinstance(node, ast.Name | ast.Attribute):
            classes = self._classes.get(ast.unparse(node), set())
            return self._imported(node) or (next(iter(classes)) if len(classes) == 1 else None)
        return None


def _callee(node: ast.expr) -> ast.expr | None:
    return node.func if isinstance(node, ast.Call) else None


def _may_hold_float(node: ast.expr) -> bool:
    if isinstance(node, ast.Dict):
        return any(map(_may_hold_float, node.values))
    return not isinstance(node, ast.Constant) or isinstance(node.value, float)
