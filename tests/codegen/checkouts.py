"""A copy of the checkout, to run the generator's commands on."""

import ast
import os
import re
import shutil

from tests.codegen.headers import GENERATED_HEADERS, ROOT, expand


def in_c(declarations):
    """With C linkage, for a header that is read as C or as C++."""
    return "\n".join(
        [
            "#ifdef __cplusplus",
            'extern "C" {',
            "#endif",
            declarations,
            "#ifdef __cplusplus",
            "}",
            "#endif",
        ]
    )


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
        self.edit("headers/tritonserver.h", instead_of, new if instead_of else in_c(new))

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
        assert result.status == 2
        assert "Traceback" not in result.err
        for phrase in phrases:
            assert expand(phrase) in " ".join(result.err.replace("\n# ", " ").split())
        assert (self.files(), self.rules()) == before
        return result.err

    def fates(self):
        """What the report says of each declaration."""
        row = r"^\| `(\w+)` \|.*\| ([a-z -]+) \|[^|]*\|[^|]*\|$"
        return dict(re.findall(row, self.files()["report.md"], re.MULTILINE))

    def questions(self, *options):
        """Check that `update` asks for rules, and return the TOML that it proposes."""
        result = self.update(*options)
        assert (result.status, result.err) == (1, "")
        return result.out.partition("missing in codegen/rules")[2].partition("\n")[2]
