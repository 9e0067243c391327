"""A copy of the checkout, to run the generator's commands on."""

import ast
import os
import re
import shutil

from tests.codegen.headers import GENERATED_HEADERS, ROOT, expand


class Copy:
    """A checkout of the rules and generated/, beside headers that can be edited."""

    def __init__(self, root, codegen):
        for directory in ("codegen/rules", "generated"):
            shutil.copytree(ROOT / directory, root / directory)
        shutil.copytree(GENERATED_HEADERS, root / "headers")
        (root / "src").symlink_to(ROOT / "src")
        self.root = root
        self.run = lambda *arguments: codegen(*arguments, "--root", root)

    def edit(self, path, old, new):
        """Replace the first `old`, or append if it is empty."""
        text, old, new = (self.root / path).read_text(), expand(old), expand(new)
        assert old in text
        (self.root / path).write_text(text.replace(old, new, 1) if old else f"{text}\n{new}\n")

    def declare(self, new, instead_of=""):
        self.edit("headers/tritonserver.h", instead_of, new)

    def add_rule(self, rule):
        self.edit("codegen/rules/tritonserver.toml", "", rule)

    def update(self, *options):
        return self.run("update", self.root / "headers", *options)

    def files(self):
        directory = self.root / "generated"
        paths = filter(os.path.isfile, directory.rglob("*"))
        return {path.relative_to(directory).as_posix(): path.read_text() for path in paths}

    def stubs(self):
        """The stubs' declarations, as `Class.signature` lines."""
        lines = set()
        for node in ast.parse(self.files()["capi.pyi"]).body:
            is_class = isinstance(node, ast.ClassDef)
            for member in node.body if is_class else [node]:
                if isinstance(member, ast.Expr):
                    continue
                heading = re.search(r"^(?:def )?([^@\n]+?):?$", ast.unparse(member), re.MULTILINE)
                lines.add(f"{node.name}.{heading[1]}" if is_class else heading[1])
        return lines

    def rules(self):
        return (self.root / "codegen/rules/tritonserver.toml").read_text()

    def assert_stops(self, *phrases, options=()):
        """Check that `update` fails with these words and changes nothing. Return what it said."""
        before = self.files(), self.rules()
        result = self.update(*options)
        assert (result.status, result.out) == (2, "")
        assert "Traceback" not in result.err
        for phrase in phrases:
            assert expand(phrase) in " ".join(result.err.replace("\n# ", " ").split())
        assert (self.files(), self.rules()) == before
        return result.err
