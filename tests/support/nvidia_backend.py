"""NVIDIA's Python backend from the pip runtime, laid out as a full installation: the oracle."""

import functools
import os
import shlex
import shutil
import site
import sys
import sysconfig

from tritonbind._runtime.layout import PYTHON_LIBRARY, PYTHON_WORKER, Runtime

from .environments import installed_apart, nvidia_programs, pip_core, python_path_with
from .paths import built_once

_NUMPY_1 = ["numpy==1.26.4", "ml_dtypes==0.5.4"]


@functools.cache
def nvidia_installation():
    """Its root, which has `lib`, `backends` and `caches`."""
    wheel = Runtime(pip_core(), "")
    version = sysconfig.get_python_version()
    numpy_1 = installed_apart("numpy1", _NUMPY_1)

    def build(root):
        (root / "lib").mkdir()
        shutil.copy(wheel.library, root / "lib/libtritonserver.so")
        (root / "caches").symlink_to(wheel.cache_directory)
        (backend := root / "backends/python").mkdir(parents=True)
        given = wheel.backend_directory / "python"
        for file in given / PYTHON_LIBRARY, *given.glob("*.py"):
            shutil.copy(file, backend)
        worker = nvidia_programs() / "python_backend_stubs" / version / PYTHON_WORKER
        _write_launcher(backend / PYTHON_WORKER, worker)
        _write_environment(backend / "environment", version, numpy_1)

    return built_once("installation", [nvidia_programs(), sys.executable, numpy_1], build)


def nvidia_backend_env():
    """The `env` of a `run_script` whose Python models run on NVIDIA's backend, with NumPy 1.26."""
    libraries = filter(None, [str(pip_core().parent), os.environ.get("LD_LIBRARY_PATH")])
    return {
        "PYTHONPATH": python_path_with(installed_apart("numpy1", _NUMPY_1)),
        "LD_LIBRARY_PATH": os.pathsep.join(libraries),
        "TRITONBIND_LIBRARY": str(nvidia_installation() / "lib/libtritonserver.so"),
        "TRITONBIND_PYTHON_BACKEND": "subprocess",
    }


def _write_launcher(path, worker):
    """The worker ignores PYTHONPATH, and takes its packages from the first `python3` on PATH."""
    path.write_text(
        "#!/bin/sh\n"
        'export PATH="${0%/*}/environment/bin:$PATH"\n'
        f"export LD_LIBRARY_PATH={shlex.quote(sysconfig.get_config_var('LIBDIR'))}"
        '"${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"\n'
        f'exec {shlex.quote(str(worker))} "$@"\n'
    )
    path.chmod(0o755)


def _write_environment(folder, version, numpy_1):
    (folder / "bin").mkdir(parents=True)
    (folder / "bin/python3").symlink_to(sys.executable)
    (folder / "pyvenv.cfg").write_text(f"home = {sys.base_prefix}/bin\n")
    (packages := folder / f"lib/python{version}/site-packages").mkdir(parents=True)
    (packages / "host.pth").write_text(
        f"import os, site, sys; sys.path[:0] = [{str(numpy_1)!r}, "
        "*filter(None, os.environ.get('PYTHONPATH', '').split(':'))]; "
        f"list(map(site.addsitedir, {site.getsitepackages()!r}))\n"
    )
