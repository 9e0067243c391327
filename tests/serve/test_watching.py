"""`--reload` loads each change once, and goes on whatever happens to the repository."""

import asyncio
import os
import shutil
import threading

import pytest

import tritonbind
from tests.backend.writing import ask, write_python_model
from tests.server.test_rollouts import answering, point
from tests.support import wait_until
from tritonbind.serve import _watching

KEEPS_A_DIARY = """
def initialize(self, args):
    open(pb_utils.get_model_dir() + "/diary", "a").write("loaded")
def finalize(self):
    open(pb_utils.get_model_dir() + "/diary", "a").write("unloaded")
def execute(self, requests):
    open(pb_utils.get_model_dir() + "/diary", "a").write("asked")
    return [out({})]
"""


class Watched:
    def __init__(self, server):
        self.server, self.said, self.looks = server, [], 0

    def settle(self):
        """What was said since the last call, once a few more looks have found nothing."""
        looks = self.looks
        wait_until(lambda: self.looks > looks + 4, 60)
        said, self.said[:] = self.said[:], []
        return said


@pytest.fixture
def watch(monkeypatch):
    def watch(repository):
        server = tritonbind.Server(model_repository=repository, python_backend="in_process").start()
        watched = Watched(server)
        changes = _watching.following.changes

        def counted(*arguments, **keywords):
            watched.looks += 1
            return changes(*arguments, **keywords)

        monkeypatch.setattr(_watching.following, "changes", counted)
        reloader = _watching.Reloader(server, watched.said.append, follows_folders=True)
        running.append((server, asyncio.run_coroutine_threadsafe(reloader.run(), loop)))
        return watched

    monkeypatch.setattr(_watching, "_LOOK_SECONDS", 0.01)
    running, loop = [], asyncio.new_event_loop()
    (thread := threading.Thread(target=loop.run_forever)).start()
    yield watch
    for _, task in running:
        task.cancel()
    asyncio.run_coroutine_threadsafe(loop.shutdown_default_executor(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()
    for server, _ in running:
        server.stop()


def test_a_swap_of_a_kubernetes_volume_loads_once(watch, tmp_path):
    for value in (1, 2):
        write_python_model(tmp_path / f"..{value}", "m", answering(value))
    (tmp_path / "..data").symlink_to("..1")
    (tmp_path / "m").mkdir()
    for name in ("1", "config.pbtxt"):
        (tmp_path / "m" / name).symlink_to(f"../..data/m/{name}")
    watched = watch(tmp_path)
    point(tmp_path / "..data", "..2")
    shutil.rmtree(tmp_path / "..1")
    assert watched.settle() == ["Loaded m"] and ask(watched.server.model("m")) == [2]


def test_a_repository_that_is_made_anew_is_followed_again(watch, tmp_path, caplog):
    for value in (1, 2):
        write_python_model(tmp_path / str(value), "m", answering(value))
    watched = watch(tmp_path / "1")
    (tmp_path / "1").rename(tmp_path / "old")
    assert watched.settle() == [] and caplog.text.count("cannot read the repository") == 1
    (tmp_path / "2").rename(tmp_path / "1")
    assert watched.settle() == ["Loaded m"] and ask(watched.server.model("m")) == [2]
    assert "followed again" in caplog.text


def test_a_name_in_latin_1_is_a_change_like_any_other(watch, tmp_path):
    folder = write_python_model(tmp_path, "m", answering(1))
    watched = watch(tmp_path)
    (folder / os.fsdecode(b"caf\xe9")).touch()
    assert watched.settle() == ["Loaded m"]


def test_a_model_that_writes_into_its_folder_loads_once(watch, tmp_path):
    folder = write_python_model(tmp_path, "m", KEEPS_A_DIARY.format(1))
    (folder / "1/.new").write_text((folder / "1/model.py").read_text().replace("out(1)", "out(2)"))
    watched = watch(tmp_path)
    assert ask(watched.server.model("m")) == [1] and watched.settle() == []
    (folder / "1/.new").replace(folder / "1/model.py")
    assert watched.settle() == ["Loaded m"]
    assert ask(watched.server.model("m")) == [2] and watched.settle() == []
