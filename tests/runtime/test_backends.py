"""The backend directory that Triton is given."""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import pytest

from tests.support import nvidia_backend_env, pip_core, run_script, write_repository
from tests.support.environments import nvidia_programs
from tests.support.inference import run_inference
from tritonbind import _runtime
from tritonbind._runtime.backends import own_backends, python_backend_of
from tritonbind._runtime.compose import compose

PRINT_DIRECTORY = """
    import sys
    from tritonbind import _runtime
    try:
        print(_runtime.backend_directory(*[argument or None for argument in sys.argv[1:]]))
    except _runtime.RuntimeSetupError as error:
        sys.exit(str(error))
"""


def directory_in_child(*args, env):
    return Path(run_script(PRINT_DIRECTORY, *args, env=env).stdout.rstrip("\n"))


def make_base(path, *files):
    for name in files:
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_text(name)
    return path


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    _runtime.current()
    pip_core()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("TRITONBIND_PYTHON_BACKEND", raising=False)


def test_in_process_goes_beside_the_other_backends(tmp_path):
    base = make_base(tmp_path / "mön base", "onnx/lib.so", "python/libtriton_python.so")
    directory = _runtime.backend_directory("in_process", base)
    assert python_backend_of(directory) == "in_process"
    assert (directory / "onnx/lib.so").read_text() == "onnx/lib.so"

    make_base(base, "added/lib.so")
    assert (_runtime.backend_directory("in_process", base) / "added/lib.so").exists()


def test_auto_keeps_the_python_backend_of_a_base(tmp_path):
    base = make_base(tmp_path / "base", "python/libtriton_python.so")
    assert (_runtime.backend_directory(base=base) / "python").samefile(base / "python")


def test_our_backends_for_libraries_are_added_only_where_there_are_none(tmp_path):
    base = make_base(tmp_path / "base", "python/libtriton_python.so")
    names = {"fil", "onnxruntime", "pytorch"}
    for name in sorted(names):
        directory, library = _runtime.backend_directory(base=base), f"{name}/libtriton_{name}.so"
        assert (directory / library).read_bytes().startswith(b"\x7fELF")
        assert own_backends(directory) == names
        make_base(base, library)
        names.remove(name)
    assert _runtime.backend_directory(base=base) == base
    assert (_runtime.backend_directory("in_process", base) / library).read_text() == library


def test_the_argument_overrides_the_variable(tmp_path, monkeypatch):
    base = make_base(tmp_path / "base", "python/libtriton_python.so")
    monkeypatch.setenv("TRITONBIND_PYTHON_BACKEND", "in_process")
    assert python_backend_of(_runtime.backend_directory(base=base)) == "in_process"
    assert python_backend_of(_runtime.backend_directory("auto", base)) == "subprocess"


def test_a_bad_choice_names_where_it_came_from(monkeypatch):
    with pytest.raises(ValueError, match=r"python_backend must be one of auto, .* not 'inproc'"):
        _runtime.backend_directory("inproc")
    monkeypatch.setenv("TRITONBIND_PYTHON_BACKEND", "yes")
    with pytest.raises(ValueError, match="TRITONBIND_PYTHON_BACKEND must be one of"):
        _runtime.default_directories()


def test_auto_is_ours_on_the_pip_runtime(pip_env):
    directory = directory_in_child(env=pip_env)
    for each in directory, directory_in_child("auto", directory, env=pip_env):
        assert python_backend_of(each) == "worker"
        assert python_backend_of(each, for_functions=True) == "in_process"


def test_auto_changes_nothing_on_a_full_installation(full_installation):
    root, env = full_installation
    assert directory_in_child(env=env) == root / "backends"
    ours = directory_in_child("in_process", env=env)
    assert python_backend_of(ours) == "in_process"
    assert (ours / "onnxruntime/library").exists()


@pytest.mark.parametrize("version", ["1.26.4", "2.0.0"])
@pytest.mark.parametrize("is_first_on_path", [True, False])
def test_an_old_installed_worker_is_refused_with_numpy_2(
    tmp_path, monkeypatch, version, is_first_on_path
):
    base = make_base(tmp_path / "base", "python/libtriton_python.so")
    workers = (nvidia_programs() / "python_backend_stubs").glob("*/*")
    shutil.copy(min(workers), base / "python")
    monkeypatch.setattr(numpy, "__version__", version)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent if is_first_on_path else tmp_path))
    if version == "2.0.0" and is_first_on_path:
        with pytest.raises(_runtime.RuntimeSetupError, match=r"empty outputs with NumPy 2\.0"):
            _runtime.backend_directory("auto", base)
    else:
        assert python_backend_of(_runtime.backend_directory("auto", base)) == "subprocess"
    assert python_backend_of(_runtime.backend_directory("in_process", base)) == "in_process"


def test_subprocess_is_our_workers_on_the_pip_runtime(pip_env):
    assert directory_in_child("subprocess", env=pip_env) == directory_in_child(env=pip_env)


@pytest.mark.nvidia_python_backend
def test_nvidia_backend_runs_from_a_home_with_spaces(tmp_path, pip_env):
    repository = write_repository(tmp_path / "models", "add_one")
    model = repository / "add_one/1/model.py"
    model.write_text("import on_python_path, typing_extensions\n" + model.read_text())
    home = make_base(tmp_path / "o'my höme", "on_python_path/data")
    env = {**pip_env, **nvidia_backend_env(), "XDG_CACHE_HOME": home}
    env["PYTHONPATH"] += f":{home}"
    assert run_inference(repository, "add_one", env={**env, "TMPDIR": tmp_path}) == [2, 3, 4]


@pytest.mark.parametrize(
    "choice", ["in_process", pytest.param("subprocess", marks=pytest.mark.nvidia_python_backend)]
)
def test_a_backend_written_in_python_needs_no_hard_link(tmp_path, pip_env, choice):
    """Linux refuses one to another user's file, such as a library in the system's packages."""
    repository = write_repository(tmp_path / "models", "add_one")
    (tmp_path / "base/adder").mkdir(parents=True)
    (repository / "add_one/1/model.py").rename(tmp_path / "base/adder/model.py")
    config = repository / "add_one/config.pbtxt"
    config.write_text(config.read_text().replace('"python"', '"adder"'))
    env = {**pip_env, **(nvidia_backend_env() if choice == "subprocess" else {})}
    backends = directory_in_child(choice, tmp_path / "base", env=env)
    files = [Path(folder, name) for folder, _, names in os.walk(backends) for name in names]
    assert not [file for file in files if file.lstat().st_nlink > 1]
    assert run_inference(repository, "add_one", backends, env=env) == [2, 3, 4]


def test_an_unwritable_cache_falls_back_on_a_private_temporary_directory(tmp_path, pip_env):
    (tmp_path / "file").touch()  # Unlike a permission, this stops root too.
    env = {**pip_env, "XDG_CACHE_HOME": tmp_path / "file", "TMPDIR": tmp_path}
    directory = directory_in_child(env=env)
    assert directory.parent == tmp_path / f"tritonbind-{os.geteuid()}"
    assert python_backend_of(directory) == "worker"

    directory.parent.chmod(0o777)
    message = run_script(PRINT_DIRECTORY, env=env, returncode=1).stderr
    assert "not a directory that only this user can change" in message


@pytest.mark.forks
def test_a_directory_outlives_a_forked_child(pip_env):
    script = """
        import os, sys
        from tritonbind import _runtime
        directory = _runtime.backend_directory()
        if os.fork() == 0:
            sys.exit(_runtime.backend_directory() != directory)
        assert os.wait()[1] == 0
        print(directory)
    """
    assert python_backend_of(Path(run_script(script, env=pip_env).stdout.strip())) == "worker"


def test_composing_is_safe_at_once_and_repairs_what_was_removed(tmp_path):
    entries = {f"links/{n}": tmp_path for n in range(50)} | {"bin/run": None}

    def compose_and_check(_=None):
        directory = compose(entries)
        assert len(list((directory / "links").iterdir())) == 50
        assert (directory / "bin/run").read_text() == ""
        return directory

    with ThreadPoolExecutor(8) as pool:
        (directory,) = set(pool.map(compose_and_check, range(8)))
    shutil.rmtree(directory / "links")
    assert compose_and_check() == directory
    assert compose({**entries, "bin/run": tmp_path}) != directory
