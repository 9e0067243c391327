"""What a PyTorch model takes of the machine, and what it gives back."""

import pytest
import torch

import tritonbind
from tests.backend.kinds.asking import ask, megabytes, parameters, tensors
from tests.backend.kinds.pytorch.saving import X_TO_Y, Scale, exported, from_source, saved, scripted
from tests.backend.kinds.pytorch.test_classes import FILES, RUNTIME, WEIGHTS
from tests.support import run_script, write_model

pytestmark = pytest.mark.integration

TO_NUMBERED = tensors("input", names="x") + tensors("output", names="OUTPUT__0")


def large_models(size):
    module = Scale(3.0, size)
    source = FILES["model.py"].replace("zeros(1)", f"zeros({size})").rstrip() + "[-1]"
    weights = {"model.py": source, "model.pt": saved(torch.save, module.state_dict())}
    yield scripted(module), TO_NUMBERED
    yield exported(module, torch.ones(1)), None
    yield FILES | weights, RUNTIME + TO_NUMBERED


def test_a_model_outlives_its_files_and_an_unload_frees_it(serve_files, library_server):
    server, repository = library_server
    for files, config in large_models(15_000_000):
        model = serve_files(files, config)
        for name in files:
            (repository / model.name / "1" / name).write_bytes(b"")
        assert ask(model, x=[1]) == {"OUTPUT__0": [3]}
        loaded = megabytes()
        server.unload(model, wait_until_unloaded=True)
        assert megabytes() < loaded - 50


def test_a_repository_for_a_gpu_on_the_cpu(tmp_path):
    gpu = "instance_group { kind: KIND_GPU gpus: 0 }"
    write_model(tmp_path, "a", X_TO_Y + gpu, {"1/model.pt": scripted(Scale(3.0))["model.pt"]})
    files = {f"1/{name}": content for name, content in (FILES | WEIGHTS).items()}
    write_model(tmp_path, "b", RUNTIME + X_TO_Y + gpu, files)
    with tritonbind.Server(model_repository=tmp_path, cpu_only=True) as server:
        assert [ask(server.model(name), x=[1]) for name in "ab"] == [{"y": [3]}] * 2


def test_threads_stay_in_the_cpu_set_and_sleep_between_requests(tmp_path):
    files = {"1/model.pt": from_source("def forward(self, x):\n  return x.exp()")["model.pt"]}
    write_model(tmp_path, "plain", X_TO_Y, files)
    settings = parameters(INTRA_OP_THREAD_COUNT=3, INTER_OP_THREAD_COUNT=5)
    write_model(tmp_path, "three", X_TO_Y + settings, files)
    result = run_script(
        """
        import os, sys, numpy, tritonbind

        def new_threads(name):
            before = set(os.listdir("/proc/self/task"))
            server.model(name).infer(inputs={"x": numpy.ones(1 << 20, "f")}).result()
            return [int(each) for each in set(os.listdir("/proc/self/task")) - before]

        os.sched_setaffinity(0, allowed := {min(os.sched_getaffinity(0))})
        with tritonbind.Server(model_repository=sys.argv[1]) as server:
            # One may be tritonbind's own, which lets go of the request's memory.
            assert len(new_threads("plain")) <= 1
            assert len(started := new_threads("three")) >= 2
            assert os.sched_getaffinity(min(started)) == allowed
        assert sys.modules["torch"].get_num_interop_threads() == 5
        assert "OMP_WAIT_POLICY" not in os.environ
        """,
        tmp_path,
        env={"OMP_DISPLAY_ENV": "VERBOSE"},
    )
    assert "GOMP_SPINCOUNT = '0'" in result.stderr
