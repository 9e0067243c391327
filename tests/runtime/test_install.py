"""Installing, from a small wheel with the layout of NVIDIA's: as a file, and from a local index."""

import contextlib
import hashlib
import http.server
import os
import signal
import subprocess
import sys
import threading
import zipfile

import pytest

from tests.support import run_python
from tests.support.scripts import child_environment
from tritonbind._runtime import RuntimeSetupError
from tritonbind._runtime.cache import Wheel
from tritonbind._runtime.install import install

MACHINE = os.uname().machine
CORE = "nvidia_pytriton.libs/libtritonserver-0a1b.so"
WORKER = "pytriton/tritonserver/python_backend_stubs/3.12/triton_python_backend_stub"
INFO = "nvidia_pytriton-0.7.0.dist-info"
CONTENTS = {
    CORE: "core",
    WORKER: "worker",
    "pytriton/client/client.py": "",
    f"{INFO}/licenses/LICENSE": "terms",
    f"{INFO}/METADATA": "Metadata-Version: 2.1\nName: nvidia-pytriton\nVersion: 0.7.0\n"
    "Requires-Dist: never-fetched\n",
    f"{INFO}/WHEEL": "Wheel-Version: 1.0\n",
}
# The real command, with the pin moved to the small wheel.
COMMAND = """
import os, sys
from tritonbind._cli import main
from tritonbind._runtime.cache import PINNED_WHEEL
PINNED_WHEEL.sha256[os.uname().machine] = sys.argv[1]
sys.exit(main(["runtime", "install"]))
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "mön cache"))


@pytest.fixture
def file(tmp_path):
    path = tmp_path / f"nvidia_pytriton-0.7.0-py3-none-manylinux_2_35_{MACHINE}.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in CONTENTS.items():
            archive.writestr(name, text)
    return path


@pytest.fixture
def wheel(file):
    return Wheel("0.7.0", {MACHINE: hashlib.sha256(file.read_bytes()).hexdigest()})


class Index(http.server.ThreadingHTTPServer):
    """A package index on loopback, which holds each download until `proceed` is set."""

    def __init__(self, file):
        super().__init__(("127.0.0.1", 0), IndexHandler)
        self.file = file
        self.listed = True
        self.downloads = 0
        self.downloading = threading.Event()
        self.proceed = threading.Event()


class IndexHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        index = self.server
        body = f'<a href="/{index.file.name}">{index.file.name}</a>'.encode() * index.listed
        if self.path.endswith(".whl"):
            index.downloads += 1
            index.downloading.set()
            index.proceed.wait(30)
            body = index.file.read_bytes()
        with contextlib.suppress(ConnectionError):  # The client may have been interrupted.
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def index(file):
    with Index(file) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.proceed.set()
        server.shutdown()


@pytest.fixture
def start_install(index, wheel):
    env = {name: None for name in os.environ if name.startswith("PIP_")}
    env |= {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_INDEX_URL": f"http://127.0.0.1:{index.server_port}/simple",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_NO_CACHE_DIR": "1",
        "no_proxy": "127.0.0.1",
    }
    started = []

    def start():
        process = subprocess.Popen(
            [sys.executable, "-c", COMMAND, wheel.sha256[MACHINE]],
            env=child_environment(env),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            # A shell starts its background jobs with SIGINT ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        started.append(process)
        return process

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.communicate()


def leftovers(wheel):
    return [path.name for path in wheel.directory.parent.iterdir() if path.suffix != ".lock"]


def test_only_the_run_bits_and_the_licence_are_kept(wheel, file):
    assert install(wheel, file=file) == wheel.directory / CORE
    kept = {str(p.relative_to(wheel.directory)) for p in wheel.directory.rglob("*") if p.is_file()}
    assert kept == {CORE, f"{INFO}/licenses/LICENSE"}
    assert leftovers(wheel) == [wheel.directory.name]


def test_only_a_good_forced_install_replaces_a_runtime(wheel, file):
    core = install(wheel, file=file)
    core.write_text("damaged")
    install(wheel, file=file)
    with pytest.raises(RuntimeSetupError, match="SHA-256"):
        install(Wheel("0.7.0", {MACHINE: "0" * 64}), file=file, force=True)
    assert core.read_text() == "damaged"
    install(wheel, file=file, force=True)
    assert core.read_text() == "core"


@pytest.mark.parametrize(
    ("name", "expected"), [(None, "its SHA-256 is"), ("absent.whl", "No such file")]
)
def test_a_bad_file_gives_one_line_and_installs_nothing(wheel, file, name, expected):
    command = [
        "-m",
        "tritonbind",
        "runtime",
        "install",
        "--file",
        file.with_name(name or file.name),
    ]
    result = run_python(*command, returncode=1)
    assert result.stderr.splitlines()[-1].startswith("tritonbind runtime: error:")
    assert expected in result.stderr
    assert "Traceback" not in result.stderr
    assert leftovers(wheel) == []


def test_another_machine_is_refused_before_any_download():
    with pytest.raises(RuntimeSetupError, match=f"needs Linux on riscv128 .* this is {MACHINE}"):
        install(Wheel("0.7.0", {"riscv128": ""}))


def test_two_installs_at_once_download_once(index, wheel, start_install):
    first = start_install()
    assert index.downloading.wait(30)
    second = start_install()
    assert "Waiting for another installation" in second.stderr.readline()
    index.proceed.set()
    outputs = [process.communicate(timeout=30) for process in (first, second)]
    assert (first.returncode, second.returncode) == (0, 0), outputs
    assert [stdout for stdout, _ in outputs] == [f"{wheel.directory / CORE}\n"] * 2
    assert "Downloading" in outputs[0][1]
    assert index.downloads == 1


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_install_leaves_no_runtime_and_can_be_repeated(
    index, wheel, file, start_install, number, status
):
    process = start_install()
    assert index.downloading.wait(30)
    os.killpg(process.pid, number)
    process.communicate(timeout=30)
    assert process.returncode == status
    assert not wheel.directory.exists()
    assert install(wheel, file=file).read_text() == "core"
    assert leftovers(wheel) == [wheel.directory.name]


def test_an_index_without_the_wheel_suggests_a_file(index, start_install):
    index.listed = False
    process = start_install()
    last_line = process.communicate(timeout=30)[1].splitlines()[-1]
    assert process.returncode == 1
    assert "pip could not download" in last_line
    assert "--file" in last_line
