"""Finds out why a `config.pbtxt` does not parse.

Triton's protobuf library tells only the process's standard error, which is not ours to redirect.
So a child process parses the file again.
"""

import os
import re
import sys

from .. import _runtime, capi

_CHILD_SECONDS = 10
_COMPLAINT = re.compile(r"Error parsing text-format \S+ (\d+):(\d+): (.*)")


def syntax_error(path: str) -> str | None:
    """The place and the reason, if they can be found."""
    import subprocess
    import tempfile

    environment = {
        **os.environ,
        "TRITONBIND_LIBRARY": str(_runtime.current().library),
        "CUDA_VISIBLE_DEVICES": "",
    }
    program = f"import sys, {__name__} as module; module._parse(sys.argv[1])"
    try:
        with tempfile.TemporaryDirectory() as repository:
            os.mkdir(f"{repository}/model")
            os.symlink(os.path.abspath(path), f"{repository}/model/config.pbtxt")
            child = subprocess.run(
                [sys.executable, "-c", program, repository],
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_CHILD_SECONDS,
            )
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = _COMPLAINT.search(child.stderr.decode(errors="replace"))
    return None if found is None else "line {}, column {}: {}".format(*found.groups())


def _parse(repository: str) -> None:
    options = capi.ServerOptions()
    options.set_model_repository_path(repository)
    options.set_metrics(False)
    options.set_exit_on_error(False)
    capi.Server(options).close()
