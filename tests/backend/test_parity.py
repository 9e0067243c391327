"""The same model on every Python backend. NVIDIA's is the oracle."""

import json
import subprocess
import sys

import pytest

from tests.support import nvidia_backend_env, run_python
from tests.support.scripts import child_environment

REFUSED = "TritonModelException"


def out(*values, final=True):
    return [{"OUT": list(values)}, final]


EXPECTED = {
    "written input": [[out(0, 2, 4)], [0, 1, 2]],
    "empty": [out()],
    "strided": [out(3, 1)],
    "dlpack": [out(2, 3, 4)],
    "requested outputs": [out(1)],
    "exception": [["InternalError", True]],
    "own_sender": [REFUSED],
    "metrics": [2, 4],
    "calls": {
        "plain": [2, 4],
        "name as bytes": [10],
        "preferred": [6],
        "thread": [[8]],
        "missing": "error",
        "wrong inputs": "error",
        "plain on decoupled": "error",
        "decoupled on plain": [[2]],
        "decoupled missing": ["error"],
    },
    "iterator": [[0], [[1], [2], None], "StopIteration", [[0], [1], [2], None]],
    "async_calls": [[[0], [2], [4]], [[0], [1], None]],
    "loading": [False, True, False],
    "failed load": REFUSED,
    "ready after an unload": False,
    "streams": [[[{}, True]], [out(0, final=False), out(1, final=False), [{}, True]]],
    "sender misuse": [REFUSED] * 4,
    "cancelled": [{"OUT": [0]}, "CancelledError"],
    "iterative": [out(1, final=False), out(1, 0, final=False), out(1, 0, 0)],
}


def ask_oracle(folder):
    """NVIDIA's backend can fail as it stops, by aborting its host or keeping a model for good.

    The answers are printed before that, so its exit status does not count.
    """
    command = [sys.executable, "-m", "tests.backend.scenarios", folder / "models"]
    env = child_environment(nvidia_backend_env())
    # Files, because the workers of an aborted host would keep a pipe open.
    with open(folder / "out", "w") as out, open(folder / "log", "w") as log:
        subprocess.run(command, env=env, stdout=out, stderr=log, timeout=120)
    assert (folder / "out").read_text(), (folder / "log").read_text()
    return json.loads((folder / "out").read_text())


@pytest.fixture(scope="module")
def oracle(tmp_path_factory):
    return ask_oracle(tmp_path_factory.mktemp("oracle"))


@pytest.fixture(scope="module", params=["in_process", "worker"])
def seen(tmp_path_factory, request):
    folder, env = tmp_path_factory.mktemp("models"), {"TRITONBIND_PYTHON_BACKEND": request.param}
    return json.loads(run_python("-m", "tests.backend.scenarios", folder, env=env).stdout)


@pytest.mark.parametrize("scenario", EXPECTED)
def test_result(seen, scenario):
    assert seen[scenario] == EXPECTED[scenario]


def test_initialize_and_auto_completion(seen):
    assert seen["arguments"]["args"]["model_instance_name"] == "probe_0"
    assert seen["arguments"]["exec_in_initialize"] == REFUSED
    assert seen["completed"]["max_batch_size"] == 4
    assert "dynamic_batching" in seen["completed"]


def test_request_fields(seen):
    assert [fields["correlation_id"] for fields in seen["fields"]] == [2**63, "name"]
    assert seen["fields"][0]["parameters"]["text"] == "é"


@pytest.mark.unsanitized  # The worker inherits the sanitizer, and its faults become common.
@pytest.mark.nvidia_python_backend
def test_nvidia_backend_gives_the_same_results(seen, oracle):
    # The two may run under different NumPy versions, and NumPy 2 renamed `bool_`.
    oracle, ours = (
        json.loads(json.dumps(each).replace("bool_", "bool")) for each in (oracle, seen)
    )
    del ours["failed load"], ours["ready after an unload"]
    assert ours == oracle
