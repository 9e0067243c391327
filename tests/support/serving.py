"""Server programs in a process of their own: `tritonbind serve` and NVIDIA's `tritonserver`."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile

from .backend import backend_directory
from .environments import nvidia_programs
from .scripts import child_environment, wait_until

_PORTS = ("http", "grpc", "metrics")


class Program:
    """Leaving `with` kills the process if it still runs."""

    def __init__(self, command, env=None):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            list(map(str, command)),
            env=child_environment(env),
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self.http_port = self.grpc_port = self.metrics_port = None

    @property
    def output(self):
        with open(self._log.name, encoding="utf-8", errors="replace") as log:
            return log.read()

    def wait_for(self, text, count=1, timeout=60):
        def has_printed_or_ended():
            return self.output.count(text) >= count or self.process.poll() is not None

        with contextlib.suppress(AssertionError):
            wait_until(has_printed_or_ended, timeout)
        assert self.output.count(text) >= count, f"no {text!r} in:\n{self.output}"

    def wait(self, timeout=60):
        """The exit status."""
        status = self.process.wait(timeout)
        assert "nanobind: leaked" not in self.output
        return status

    def terminate(self):
        self.process.terminate()
        return self.wait()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._log.close()


@contextlib.contextmanager
def own_program(*arguments, env=None, launcher=()):
    """`tritonbind serve` on free ports, with the fixture backend, once it is ready."""
    flags = [f"--{name}-port=0" for name in _PORTS]
    flags.append(f"--backend-directory={backend_directory()}")
    command = [sys.executable, "-X", "faulthandler", "-m", "tritonbind", "serve", *flags]
    with Program([*launcher, *command, *arguments], env) as program:
        program.wait_for("Ready.")
        for name, port in re.findall(r"^  (HTTP|gRPC|metrics) .*:(\d+)", program.output, re.M):
            setattr(program, f"{name.lower()}_port", int(port))
        yield program


def nvidia_executable():
    return nvidia_programs() / "bin/tritonserver"


@contextlib.contextmanager
def nvidia_program(*arguments, backends=None, env=None):
    """The program of the pinned runtime on free ports of loopback, once it is ready."""
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in _PORTS]
        ports = {name: probe.getsockname()[1] for name, probe in zip(_PORTS, probes, strict=True)}
    command = [
        nvidia_executable(),
        f"--backend-directory={backends or _fixture_only()}",
        "--allow-gpu-metrics=false",
        "--pinned-memory-pool-byte-size=0",
        *(f"--{name}-address=127.0.0.1" for name in _PORTS),
        *(f"--{name}-port={port}" for name, port in ports.items()),
    ]
    with Program([*command, *arguments], env) as program:
        program.wait_for("Started Metrics Service")
        for name, port in ports.items():
            setattr(program, f"{name}_port", port)
        yield program


def _fixture_only():
    from tritonbind._runtime.compose import compose

    return compose({"fixture": (backend_directory() / "fixture").resolve()})
