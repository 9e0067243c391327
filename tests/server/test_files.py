"""What counts as a change to a model's files."""

import os
import signal
from pathlib import Path

import pytest

from tests.support import run_script, wait_until, write_model
from tritonbind._server.files import ModelFiles


@pytest.fixture
def folder(tmp_path):
    files = {"1/model.py": "a", "1/weights": "1", "2/model.py": "b", "shared.txt": "s"}
    return write_model(tmp_path, "m", "", files)


def test_any_write_is_a_change_whatever_its_date(folder):
    for text in "bcdefg":
        files, before = ModelFiles(folder), (folder / "1/model.py").stat()
        (folder / "1/model.py").write_text(text)
        os.utime(folder / "1/model.py", ns=(before.st_atime_ns, before.st_mtime_ns))
        assert files.differs_from(ModelFiles(folder))
        assert (files.changes(1), files.changes(2)) == (["1/model.py"], [])


def test_clutter_and_logs_are_no_change(folder):
    (folder / "1/loop").symlink_to(folder)
    files = ModelFiles(folder)
    names = [".git/HEAD", "1/__pycache__/m.pyc", "1/model.py~", "1/app.log.1", "logs/x", "log.txt"]
    write_model(folder.parent, "m", "", dict.fromkeys(names, ""))
    assert files.changes(1) == []
    (folder / "shared.txt").unlink()
    assert files.changes(1) == ["shared.txt"]


def test_a_models_own_output_is_no_change_but_an_edit_during_its_load_is(folder):
    files = ModelFiles(folder)
    with files.model_writes():
        (folder / "1/history").write_text("loaded")
    with (folder / "1/history").open("a") as history:
        history.write("answered")
    assert not files.differs_from(ModelFiles(folder))
    with files.model_writes():
        (folder / "1/weights").write_text("2")
        (folder / "1/model.py").write_text("longer")
    assert files.changes(1) == ["1/model.py", "1/weights"]


def test_a_temporary_folder_goes_with_a_process_that_is_killed(tmp_path):
    script = """
        import os, signal
        from tritonbind._server.temporary import TemporaryFolder
        folder = TemporaryFolder("t-")
        (folder.path / "file").touch()
        print(folder.path, flush=True)
        os.kill(os.getpid(), signal.SIGTERM)
        """
    finished = run_script(script, env={"TMPDIR": str(tmp_path)}, returncode=-signal.SIGTERM)
    assert Path(finished.stdout.strip()).parent == tmp_path
    wait_until(lambda: not any(tmp_path.iterdir()))
