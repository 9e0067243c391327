"""What is loaded is what was asked for, and readiness is a fact about now."""

import concurrent.futures
import os
import shutil
import tempfile
import warnings

import pytest

from tests.backend.writing import ask, model_source, vector, write_python_model
from tests.models import ensemble_config, fixture_config
from tests.support import event_count, nvidia_backend_env, run_script, wait_until, write_model
from tritonbind import TritonError

IN_TEN_YEARS = 2 * 10**9 + 10**8


def answering(value):
    return f"def execute(self, requests): return [out({value})] * len(requests)"


def write(repository, value, name="m", **options):
    return write_python_model(repository, name, answering(value), **options)


def point(link, target):
    (new := link.with_name(".new")).symlink_to(target)
    new.replace(link)


@pytest.fixture
def start(make_server, tmp_path):
    servers = []

    def start(mode="explicit", repository=tmp_path / "models", **options):
        repository.mkdir(exist_ok=True)
        settings = {"model_control_mode": mode, "python_backend": "in_process"} | options
        servers.append(make_server(model_repository=repository, **settings).start())
        return servers[-1]

    yield start
    for server in servers:
        server.stop(cancel=True)


@pytest.fixture
def models(tmp_path):
    (tmp_path / "models").mkdir()
    return tmp_path / "models"


def update(server, name="m"):
    if server.options.model_control_mode == "poll":
        server.poll_model_repository(raise_on_error=True)
    else:
        server.load(name)


in_both_modes = pytest.mark.parametrize("mode", ["explicit", "poll"])


@in_both_modes
def test_a_link_serves_the_release_that_it_points_at(start, models, tmp_path, mode):
    old, new = write(tmp_path / "old", 1), write(tmp_path / "new", 2)
    os.utime(new / "1/model.py", (IN_TEN_YEARS, IN_TEN_YEARS))
    server = start(mode)
    for release, value in [(old, 1), (new, 2), (old, 1), (new, 2)]:
        point(models / "m", release)
        update(server)
        assert ask(server.model("m")) == [value]
    write(tmp_path / "new", 3)
    update(server)
    assert ask(server.model("m")) == [3]


def test_a_model_sees_its_own_folder(start, models):
    body = """
        def initialize(self, args):
            assert os.path.dirname(__file__) == pb_utils.get_model_dir()
            open(args["model_repository"] + "/seen", "w").write(__file__)
        """
    folder = write_python_model(models, "m", body + answering(1))
    start().load("m")
    assert (folder / "seen").read_text() == str(folder / "1/model.py")


def test_a_folder_named_config_hides_no_change(start, models):
    server = start()
    for value in (1, 2):
        write(models, value, files={"config/settings.json": "{}"})
        assert ask(server.load("m")) == [value]


def test_a_plain_load_ends_an_override(start, models):
    write_model(models, "m", fixture_config(max_batch_size=2))
    server = start()
    assert server.load("m", config=fixture_config(max_batch_size=3)).config()["max_batch_size"] == 3
    assert server.load("m").config()["max_batch_size"] == 2


def test_each_change_loads_once_and_only_what_it_concerns(start, models):
    config = fixture_config(version_policy={"all": {}})
    folder = write_model(models, "counted", config, {"1/weights": "1"})
    server = start("poll")
    before = event_count("initialized", "counted")
    for change, loads in [
        (lambda: None, 0),
        (lambda: (folder / "1/run.log").write_text("a line"), 0),
        (lambda: write_model(models, "other", fixture_config()), 0),
        (lambda: (folder / "1/run.log").unlink(), 0),
    ]:
        change()
        update(server)
        assert event_count("initialized", "counted") == before + loads
    (folder / "1/weights").write_text("2")
    for _ in range(2):
        update(server)
        assert event_count("initialized", "counted") == before + 1
    (folder / "2").mkdir()
    update(server)
    assert event_count("initialized", "counted") == before + 2


@in_both_modes
@pytest.mark.parametrize("fault", ["code", "config", "version"])
def test_readiness_returns_when_a_failed_load_is_taken_back(start, models, mode, fault):
    write(models, 1, "healthy")
    server = start(mode)
    folder = write(
        models, "(" if fault == "code" else 1, versions=() if fault == "version" else (1,)
    )
    if fault == "config":
        (folder / "config.pbtxt").write_text("bakend: 1")
    with pytest.raises(TritonError):
        update(server)
    assert not server.ready()
    assert [each.state for each in server.models().values() if each.name == "m"] == ["UNAVAILABLE"]
    shutil.rmtree(folder)
    assert server.ready() and "m" not in server.models()


def test_an_unload_takes_a_failed_load_back_and_a_failed_function_leaves_nothing(start, models):
    write(models, "(")
    server = start()
    with pytest.raises(TritonError):
        server.load("m")
    server.unload("m")
    with pytest.raises(TritonError):
        specs = {"inputs": {"IN": "FP32"}, "outputs": {"OUT": "FP32"}}
        warm_up = {"name": "w", "batch_size": 1, "inputs": {}}
        server.add_model("f", lambda IN: IN, **specs, config={"model_warmup": [warm_up]})
    assert server.ready()
    assert [(each.name, each.state) for each in server.models().values()] == [("m", None)]


@in_both_modes
def test_a_server_stays_ready_through_a_rollout_that_fails(start, models, tmp_path, mode):
    folder = write(models, 1)
    server = start(mode)
    update(server)
    waits = f"""
        def initialize(self, args):
            open({str(tmp_path / "began")!r}, "w").close()
            while not os.path.exists({str(tmp_path / "go")!r}):
                time.sleep(0.005)
            raise KeyError("no weights")
        """
    write_python_model(models, "m", waits + answering(2), versions=(2,))
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        loading = pool.submit(update, server)
        try:
            wait_until((tmp_path / "began").exists)
            assert server.ready() and ask(server.model("m")) == [1]
        finally:
            (tmp_path / "go").touch()
        assert "no weights" in str(loading.exception())
    assert server.ready() and server.models()["m", 2].state == "UNAVAILABLE"
    shutil.rmtree(folder / "2")
    update(server)
    assert server.ready() and list(server.models()) == [("m", 1)]


def test_a_poll_keeps_a_model_whose_config_broke_or_whose_repository_is_away(start, models):
    folder = write(models, 1)
    server = start("poll")
    (folder / "config.pbtxt").write_text("bakend: 1")
    write(models, 2, "other")
    with pytest.warns(RuntimeWarning, match=f"{folder}/config.pbtxt: line 1"):
        server.poll_model_repository()
    shutil.rmtree(models)
    with pytest.warns(RuntimeWarning, match="cannot read the repository"):
        server.poll_model_repository()
    assert server.ready() and [ask(server.model(name)) for name in ("m", "other")] == [[1], [2]]
    write(models, 3)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        server.poll_model_repository()
    assert ask(server.model("m")) == [3] and not server.model("other").ready()


def test_an_ensemble_is_missed_while_its_step_is_gone(start, models):
    write_model(models, "whole", ensemble_config(("step", "INPUT0", "OUTPUT0")))
    write_model(models, "step", fixture_config())
    server = start("poll")
    shutil.rmtree(models / "step")
    with pytest.raises(TritonError, match="'whole'"):
        update(server)
    assert not server.ready()
    write_model(models, "step", fixture_config())
    update(server)
    assert server.ready() and server.model("whole").ready()


def test_an_ensembles_load_fails_if_a_step_stays_as_it_was(start, models):
    write_model(models, "whole", ensemble_config(("step", "INPUT0", "OUTPUT0")))
    write_model(models, "step", fixture_config())
    server = start(exit_timeout=3600)
    server.load("whole")
    write_model(models, "step", fixture_config(backend="absent"))
    with pytest.raises(TritonError, match=r"because of a step.*absent"):
        server.load("whole")
    assert server.ready()


def test_files_of_a_load_last_as_long_as_their_model(start, tmp_path, monkeypatch):
    def sources():
        return [path.read_text() for path in scratch.glob("*/files-*/sent/1/model.py")]

    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    server, config = (
        start(),
        {"backend": "python", "input": [vector("IN")], "output": [vector("OUT")]},
    )
    for value in (1, 2, "("):
        files = {"1/model.py": model_source(answering(value)).encode()}
        with pytest.raises(TritonError) if value == "(" else warnings.catch_warnings():
            server.load("sent", config=config, files=files)
    assert server.ready() and ask(server.model("sent")) == [2]
    wait_until(lambda: sources() == [model_source(answering(2))])
    server.stop()
    assert list(scratch.iterdir()) == []


def test_a_cleaner_of_temporary_files_does_no_harm(start, models, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    write(models, 1)
    server = start("poll")
    shutil.rmtree(next(scratch.iterdir()))
    assert server.models()["m", 1].state == "READY"
    write(models, 2)
    update(server)
    assert ask(server.model("m")) == [2]


def test_a_start_gives_a_models_error_once(start, models):
    write(models, 1, top="import absent_module")
    with pytest.raises(TritonError) as caught:
        start(startup_models=["m"])
    assert str(caught.value).count("failed: ModuleNotFoundError") == 1


@pytest.mark.unsanitized
@pytest.mark.nvidia_python_backend
def test_on_nvidias_backend_a_model_keeps_its_folder_and_rolls_back(models, tmp_path):
    body = """
        def initialize(self, args):
            open(args["model_repository"] + "/made", "w").close()
        """
    for value in (1, 2):
        write_python_model(tmp_path / str(value), "m", body + answering(value))
    (models / ".git").mkdir()
    (models / "m").symlink_to(tmp_path / "2/m")
    program = """
        import os, pathlib, sys, tritonbind
        from tests.server.test_rollouts import ask, point
        models = pathlib.Path(sys.argv[1])
        server = tritonbind.Server(model_repository=models, model_control_mode="explicit").start()
        answers = ask(server.load("m"))
        point(models / "m", models.with_name("1") / "m")
        answers += ask(server.load("m"))
        # Now it needs cleaning, which must not touch the user's files.
        (models / "m/.ipynb_checkpoints").mkdir()
        answers += ask(server.load("m"))
        print(answers, list(server.models()), sorted(os.listdir(models / "m")))
        """
    assert run_script(program, models, env=nvidia_backend_env()).stdout == (
        "[2.0, 1.0, 1.0] [('m', 1)] ['.ipynb_checkpoints', '1', 'config.pbtxt', 'made']\n"
    )
