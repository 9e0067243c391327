"""Runs the Python in the README and the manual.

A page's blocks run in order as one program, which may use `await`, in a folder that has the demo's
`models` and what the page's `tritonbind types` writes.
A block with `title="path"` is written to that file instead. A block is left out only
after a comment `<!-- not run: reason -->`.
"""

import re
import shutil
import textwrap

import pytest

from tests.support import run_python, run_script
from tests.support.paths import ROOT

BLOCK = re.compile(
    r"(?P<excused><!-- not run: .+ -->\s+)?"
    r'^ *```(?P<language>\w*)(?: title="(?P<path>.+)")?\n(?P<code>(?s:.*?))^ *```$',
    re.MULTILINE,
)

RUNNER = """
import ast, asyncio, pathlib, sys
sys.path.insert(0, "")
source = pathlib.Path("page.py").read_text(encoding="utf-8")
code = compile(source, "page.py", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
coroutine = eval(code, sys.modules["__main__"].__dict__)
if coroutine:
    asyncio.run(coroutine)
"""


def blocks(page):
    found = BLOCK.finditer(page.read_text(encoding="utf-8"))
    return [block for block in found if not block["excused"]]


def program(page):
    wanted = (
        block for block in blocks(page) if block["language"] == "python" and not block["path"]
    )
    return "\n".join(textwrap.dedent(block["code"]) for block in wanted)


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))) if program(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_code_of_a_page_runs(page, tmp_path):
    shutil.copytree(ROOT / "tools" / "demo_models", tmp_path / "models")
    for block in blocks(page):
        if block["path"]:
            (tmp_path / block["path"]).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / block["path"]).write_text(textwrap.dedent(block["code"]), encoding="utf-8")
    for arguments in re.findall(
        r"^\$ tritonbind (types .* -o \S+)$", page.read_text("utf-8"), re.M
    ):
        run_python("-m", "tritonbind", *arguments.split(), cwd=tmp_path)
    (tmp_path / "page.py").write_text(program(page), encoding="utf-8")
    result = run_script(RUNNER, cwd=tmp_path)
    assert "Traceback" not in result.stderr
