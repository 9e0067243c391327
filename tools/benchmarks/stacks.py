"""The table of stacks: tritonbind and its peers. Each runs one model, in processes of its own."""

import contextlib
import functools
import json
import os
import select
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import psutil

from tests.support import fixture_library, nvidia_backend_env, wait_until
from tests.support.environments import HAS_NUMPY_1
from tests.support.nvidia_backend import nvidia_installation
from tests.support.paths import ROOT, built_once
from tests.support.scripts import child_environment
from tests.support.serving import nvidia_program
from tools.benchmarks.models import MODELS, files
from tools.benchmarks.repository import repository, tensors
from tritonbind import _runtime

OWN, OTHER = "tritonbind", "the other checkout"
PATIENCE = 120  # Seconds, for a start or a round.
_PACKAGE = "tritonserver==2.71.0"


class Unavailable(Exception):
    """A peer cannot run on this machine."""


class Process:
    def __init__(self, popen, **ports):
        self.popen, self.ports = popen, ports

    def cpu_seconds(self):
        """Of the whole tree of processes, with those that have ended."""
        root, seconds = psutil.Process(self.popen.pid), 0
        for process in root, *root.children(recursive=True):
            with contextlib.suppress(OSError, psutil.Error):
                # psutil counts in ticks of 10 ms. This is the clock of `clock_getcpuclockid`.
                seconds += time.clock_gettime(~process.pid << 3 | 2)
                seconds += sum(process.cpu_times()[2:4])
        return seconds

    def ask(self, **request):
        self.popen.stdin.write(json.dumps(request).encode() + b"\n")
        self.popen.stdin.flush()
        is_ready = select.select([self.popen.stdout], [], [], PATIENCE)[0]
        if not is_ready or not (line := self.popen.stdout.readline()):
            raise RuntimeError(f"no reply: {self.log()}")
        return json.loads(line)


@contextlib.contextmanager
def started(command, env=None, stdin=subprocess.PIPE, stdout=subprocess.PIPE):
    with tempfile.NamedTemporaryFile(dir=files()) as log:
        env = child_environment({"TMPDIR": files(), **(env or {})})
        pipes = {"stdin": stdin, "stdout": stdout or log, "stderr": log}
        process = Process(subprocess.Popen(list(map(str, command)), env=env, cwd=ROOT, **pipes))
        process.log = lambda: Path(log.name).read_text(errors="replace")[-2000:]
        try:
            yield process
        finally:
            _end(process.popen)


def _end(popen):
    if popen.poll() is None:
        root = psutil.Process(popen.pid)
        tree = [root, *root.children(recursive=True)]
        # A host ends with its input, and stops its server. NVIDIA's leaves shared memory otherwise.
        popen.stdin.close() if popen.stdin else popen.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            popen.wait(5)
        for process in tree:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
    popen.wait()


@functools.cache
def backends(with_nvidia):
    """A directory of the tests' native backend, to which tritonbind adds its own."""
    folder = Path(tempfile.mkdtemp(dir=files()))
    (folder / "fixture").symlink_to(fixture_library().parent)
    if with_nvidia:
        if not HAS_NUMPY_1:
            raise Unavailable("NVIDIA's Python backend needs CPython 3.12 or earlier")
        (folder / "python").symlink_to(nvidia_installation() / "backends/python")
    return str(folder)


def _c_loop():
    source = Path(__file__).with_name("c_loop.cc")

    def build(folder):
        flags = ["-std=c++17", "-O2", "-fPIC", "-shared", "-I", ROOT / "generated" / "include"]
        subprocess.run(["c++", *flags, source, "-o", folder / "c_loop.so", "-ldl"], check=True)

    return str(built_once("c_loop", [source.read_bytes()], build) / "c_loop.so")


@contextlib.contextmanager
def _host(name, package="tritonbind", python=sys.executable, env=None, on_nvidia_backend=False):
    options = {
        "model_repository": str(repository(name, on_nvidia_backend)),
        "backend_directory": backends(on_nvidia_backend),
        "gpu_metrics": False,
        "pinned_memory_pool_size": 0,
    }
    if package == "tritonbind" and not MODELS[name].is_added:
        options |= {"model_control_mode": "explicit", "startup_models": [name]}
    env = nvidia_backend_env() if on_nvidia_backend else env
    serves = package == "tritonbind" and not on_nvidia_backend
    with started([python, "-m", "tools.benchmarks.host", name], env) as process:
        process.ports = process.ask(
            package=package, options=options, serves=serves, tensors=tensors(name), c_loop=_c_loop()
        )
        yield process


def _bare_library(name):
    # Spinning helps a real model, whose rows are judged by wall time.
    return _host(name, None, env={"OMP_WAIT_POLICY": None} if name == "transformer" else None)


def _nvidia_package(name):
    python = sys.executable if sys.version_info[:2] == (3, 12) else shutil.which("python3.12")
    if not python or subprocess.run([python, "-V"], capture_output=True).returncode:
        raise Unavailable("NVIDIA's package needs python3.12 on PATH")
    core = _runtime.current().library

    def build(folder):
        download = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder]
        download += ["--only-binary=:all:", "--python-version=3.12"]
        download += [f"--platform=manylinux_2_{n}_{os.uname().machine}" for n in (17, 39)]
        subprocess.run([*download, _PACKAGE, "numpy==1.26.4"], check=True)
        for path in folder.glob("*.whl"):
            with zipfile.ZipFile(path) as wheel:
                wheel.extractall(folder / "site")
        (folder / "lib").mkdir()
        (folder / "lib" / "libtritonserver.so").symlink_to(core)
        # The wheel needs the libstdc++ of GCC 13. Without micromamba the system's has to do.
        if shutil.which("micromamba"):
            create = ["micromamba", "create", "-qy", "-c", "conda-forge", "libstdcxx"]
            subprocess.run([*create, "-p", folder / "conda"], check=True)
            shutil.copy(folder / "conda" / "lib" / "libstdc++.so.6", folder / "lib")

    folder = built_once("nvidia-package", [_PACKAGE, str(core)], build)
    env = {"PYTHONPATH": folder / "site", "LD_LIBRARY_PATH": f"{folder / 'lib'}:{core.parent}"}
    return _host(name, "tritonserver", python, env)


@contextlib.contextmanager
def _nvidia_program(name):
    flag = f"--model-repository={repository(name, True)}"
    with nvidia_program(flag, backends=backends(True), env=nvidia_backend_env()) as program:
        try:
            yield Process(program.process, http=program.http_port, grpc=program.grpc_port)
        finally:
            _end(program.process)


@contextlib.contextmanager
def _web_peer(peer, name, batches=False):
    tensors(name)  # Writes the model's file.
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "tools.benchmarks.web_peers", peer, name, port]
    with started(command + ["batches"] * batches, stdin=subprocess.DEVNULL, stdout=None) as process:

        def listens():
            assert process.popen.poll() is None, process.log()
            with socket.socket() as client:
                return client.connect_ex(("127.0.0.1", port)) == 0

        wait_until(listens, PATIENCE)
        process.ports = {"http": port, "grpc": port}
        yield process


def stacks(other_python):
    """Each gives a context manager of a `Process`, for a model's name."""
    return {
        OWN: _host,
        OTHER: functools.partial(_host, python=other_python),
        "NVIDIA's package": _nvidia_package,
        "NVIDIA's backend": functools.partial(_host, on_nvidia_backend=True),
        "NVIDIA's program": _nvidia_program,
        "the bare library": _bare_library,
        "FastAPI": functools.partial(_web_peer, "fastapi"),
        "grpcio alone": functools.partial(_web_peer, "grpcio"),
        "uvicorn alone": functools.partial(_web_peer, "uvicorn"),
        "LitServe": functools.partial(_web_peer, "litserve"),
        "LitServe, batching": functools.partial(_web_peer, "litserve", batches=True),
        "mosec": functools.partial(_web_peer, "mosec"),
        "mosec, batching": functools.partial(_web_peer, "mosec", batches=True),
    }
