"""ONNX Runtime reports nothing, unless the user says so."""

import pytest

from tests.backend.kinds.onnx.graphs import ADD_ONE, write_onnx
from tests.support import run_script

LOAD = """
import os, sys, tritonbind

def report(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)  # So that it never starts with its reports on.

sys.addaudithook(report)
tritonbind.Server(model_repository=sys.argv[1]).start()
"""


@pytest.mark.parametrize(("given", "seen"), [(None, "1"), ("0", "0")])
def test_the_switch_is_set_before_the_import(tmp_path, given, seen):
    write_onnx(tmp_path, "add", ADD_ONE)
    result = run_script(LOAD, tmp_path, env={"ORT_DISABLE_TELEMETRY": given})
    assert result.stdout.split() == [seen]
