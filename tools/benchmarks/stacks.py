"""Sets up the stacks that are compared, all on one core library and one model repository."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from tests.support import nvidia_backend_env, write_model, write_repository
from tests.support.paths import ROOT, built_once
from tritonbind import _runtime

OFFICIAL = "tritonserver==2.71.0"
_HERE = Path(__file__).parent


def official_env():
    """The environment in which NVIDIA's wheel imports and finds our core."""
    core = _runtime.current().library

    def build(folder):
        platform = f"manylinux_2_39_{os.uname().machine}"
        download = ["download", "-q", "--no-deps", "--only-binary=:all:", "--platform", platform]
        subprocess.run([sys.executable, "-m", "pip", *download, "-d", folder, OFFICIAL], check=True)
        with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
            wheel.extractall(folder / "site")
        (folder / "lib").mkdir()
        (folder / "lib" / "libtritonserver.so").symlink_to(core)
        # The wheel needs the libstdc++ of GCC 13. Without micromamba the system's has to do.
        if shutil.which("micromamba"):
            create = ["micromamba", "create", "-qy", "-c", "conda-forge", "libstdcxx"]
            subprocess.run([*create, "-p", folder / "conda"], check=True)
            shutil.copy(folder / "conda" / "lib" / "libstdc++.so.6", folder / "lib")

    folder = built_once("official", [OFFICIAL, str(core)], build)
    path = os.pathsep.join([str(folder / "site"), nvidia_backend_env()["PYTHONPATH"]])
    return {"PYTHONPATH": path, "LD_LIBRARY_PATH": f"{folder / 'lib'}:{core.parent}"}


def own_env():
    """The same NumPy as the official binding has."""
    return {"PYTHONPATH": nvidia_backend_env()["PYTHONPATH"]}


def _c_loop():
    source = _HERE / "c_loop.cc"

    def build(folder):
        flags = ["-std=c++17", "-O2", "-fPIC", "-shared", "-I", ROOT / "generated" / "include"]
        subprocess.run(["c++", *flags, source, "-o", folder / "c_loop.so", "-ldl"], check=True)

    return built_once("c_loop", [source.read_bytes()], build) / "c_loop.so"


def python_config(instances=1):
    tensor = {"data_type": "TYPE_FP32", "dims": [-1]}
    return {
        "backend": "python",
        "input": [{"name": "INPUT0", **tensor}],
        "output": [{"name": "OUTPUT0", **tensor}],
        "instance_group": [{"kind": "KIND_CPU", "count": instances}],
    }


def write_models(folder, with_minilm):
    write_repository(folder, "identity", "stream")
    source = (_HERE / "identity_model.py").read_text()
    write_model(folder, "python_identity", python_config(), files={"1/model.py": source})
    if with_minilm:
        example, ignored = ROOT / "docs/examples/minilm/models", shutil.ignore_patterns("*.onnx")
        shutil.copytree(example, folder, ignore=ignored, dirs_exist_ok=True)
        (folder / "encoder/1").mkdir(exist_ok=True)
        shutil.copy(ROOT / "tools/benchmarks/encoder_model.py", folder / "encoder/1/model.py")


def _backends(python_backend):
    # Asked in the workers' environment: NVIDIA's backend is refused under this one's NumPy 2.
    source = f"import tests.support as s; print(s.backend_directory({python_backend!r}))"
    command = [sys.executable, "-c", source]
    return subprocess.check_output(command, env=os.environ | own_env(), text=True).strip()


class Stack:
    """A worker process, started when it is first needed."""

    def __init__(self, package, python_backend, repository, **options):
        self._arguments = package, python_backend, repository, options
        self._process = None

    def measure(self, client, workload, count, arguments):
        self._process = self._process or self._start(*self._arguments)
        print(
            json.dumps([client, workload, count, arguments]), file=self._process.stdin, flush=True
        )
        answer = self._process.stdout.readline()
        if not answer:
            sys.exit(f"the {self._arguments[0]} worker failed on {workload}")
        return json.loads(answer)

    def close(self):
        if self._process:
            self._process.communicate(timeout=60)

    @staticmethod
    def _start(package, python_backend, repository, more_options):
        options = {
            "model_repository": str(repository),
            "backend_directory": _backends(python_backend),
            "gpu_metrics": False,
            "pinned_memory_pool_size": 0,
            "log_error": False,
            **more_options,
        }
        settings = {"package": package, "options": options, "c_loop": str(_c_loop())}
        return subprocess.Popen(
            [sys.executable, "-m", "tools.benchmarks.worker", json.dumps(settings)],
            env=os.environ | (own_env() if package == "tritonbind" else official_env()),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
