import os
from types import SimpleNamespace

import pytest

from codegen import cli
from tests.codegen.checkouts import Copy

# NVIDIA's headers are not part of the project, so their tests exist only where they are supplied.
collect_ignore = [] if os.environ.get("TRITON_INCLUDE_DIR") else ["test_real_headers.py"]


@pytest.fixture
def codegen(capsys):
    """Run `python -m codegen` in this process."""

    def run(*arguments):
        status = cli.main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run


@pytest.fixture
def copy(tmp_path, codegen):
    return Copy(tmp_path, codegen)
