"""The examples of docs/c-api.md."""

import re

from tests.support import ROOT, run_script, write_repository

# The page's model is a Python one here, so that the default backend directory serves it.
IDENTITY = (ROOT / "tests/models/add_one.py").read_text().replace("values + 1", "values")


def test_the_examples_run(tmp_path):
    repository = write_repository(tmp_path / "models", "add_one")
    (repository / "add_one/1/model.py").write_text(IDENTITY)
    (repository / "add_one").rename(repository / "identity")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/c-api.md").read_text(), re.DOTALL)
    assert len(blocks) == 3
    run_script("\n".join(blocks), cwd=tmp_path)
