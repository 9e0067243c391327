"""Each layer imports only those below it, as docs/architecture.md has them."""

import ast
import importlib.util

from tests.support import ROOT

API = 3
LAYERS = {"_runtime": 0, "_cuda": 0, "_native": 1, "capi": 2, "backend": 4, "compat": 5, "ray": 5}
LAYERS |= {"_cli": 6, "__main__": 6}
ALLOWED = {("_server", "backend"), ("_cuda", "capi")}


def part_of(module):
    return [*module.split("."), "__init__"][1]


def imports(path):
    package = ".".join(path.parent.relative_to(ROOT / "src").parts)
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_no_layer_reaches_upward():
    package = ROOT / "src/tritonbind"
    edges = {
        (path.relative_to(package).parts[0].removesuffix(".py"), part_of(module))
        for path in package.rglob("*.py")
        for module in imports(path)
        if module.partition(".")[0] == "tritonbind"
    }
    upward = {(user, used) for user, used in edges if LAYERS.get(user, API) < LAYERS.get(used, API)}
    assert upward == ALLOWED
