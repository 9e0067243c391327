"""Repositories as people keep them."""

import os
import shutil

import numpy
import pytest

from tests.models import ensemble_config, fixture_config
from tests.server.test_models import INPUTS, LABELLED
from tests.support import run_python, write_model
from tritonbind import TritonError
from tritonbind._tensor import cuda
from tritonbind.config._forms import to_pbtxt

CONFIG = to_pbtxt(LABELLED)
ON_GPU = {
    "instance_group": [{"kind": "KIND_GPU", "count": 2, "gpus": [0, 1]}],
    "optimization": {
        "execution_accelerators": {"gpu_execution_accelerator": [{"name": "tensorrt"}]},
        "cuda": {"graphs": True},
    },
}


@pytest.fixture
def repository(server, tmp_path):
    server.register_model_repository(tmp_path)
    yield tmp_path
    server.unload("m", wait_until_unloaded=True)
    server.unregister_model_repository(tmp_path)


def labels_of(model):
    response = model.infer(inputs=INPUTS, top_k={"OUTPUT0": 2}).result()
    return list(numpy.array(response.classifications["OUTPUT0"], object).flat[2::3])


def test_what_other_tools_leave_is_passed_over(make_server, tmp_path):
    clutter = [".git", ".ipynb_checkpoints", "lost+found", "__MACOSX", os.fsdecode(b".\xe9")]
    folder = write_model(tmp_path, "m", fixture_config(), {os.fsdecode(b"1/caf\xe9.txt"): ""})
    for parent in (tmp_path, folder, folder / "1"):
        (parent / "dangling").symlink_to("nowhere")
        for name in clutter:
            (parent / name).mkdir()
    (folder / "2.bak").mkdir()
    with make_server(model_repository=tmp_path, model_control_mode="none") as server:
        assert server.ready() and list(server.models()) == [("m", 1)]


def test_a_kubernetes_volume_is_followed_through_a_swap(make_server, tmp_path):
    def project(stamp, label):
        write_model(tmp_path / stamp, "m", LABELLED, {"labels.txt": f"{label}\nb\n"})
        (tmp_path / "..new").symlink_to(stamp)
        (tmp_path / "..new").replace(tmp_path / "..data")

    project("..2026_01", "old")
    (tmp_path / "m").symlink_to("..data/m")
    with make_server(model_repository=tmp_path, model_control_mode="poll") as server:
        project("..2026_02", "new")
        server.poll_model_repository(raise_on_error=True)
        assert labels_of(server.model("m")) == ["new", "b"] and len(server.models()) == 1


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.txt", "\ufeffcat\r\nhéron\r\n".encode()),
        ("labels.txt", "cat \rhéron\t".encode()),
        ("config.pbtxt", f"\ufeff{CONFIG}".replace("\n", "\r\n").encode()),
        ("config.pbtxt", f"# Größe\xa0\n{CONFIG}".encode("cp1252")),
        ("Config.PBTXT", CONFIG.encode()),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(server, repository, name, content):
    folder = write_model(repository, "m", CONFIG, {"labels.txt": "cat\nhéron\n"})
    (folder / name.lower()).unlink()
    (folder / name).write_bytes(content)
    assert labels_of(server.load("m")) == ["cat", "héron"]


@pytest.mark.parametrize("name", ["../shared.txt", "1/labels.txt"])
def test_labels_may_lie_elsewhere(server, repository, name):
    write_model(repository, "m", CONFIG.replace("labels.txt", name), {name: "a\r\nb\r\n"})
    assert labels_of(server.load("m")) == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("config.pbtxt", '\nname: "Größe"'.encode("cp1252"), "line 2, column 10: .*not UTF-8"),
        ("config.pbtxt", CONFIG.encode("utf-16"), "line 1, .*UTF-16"),
        ("config.pbtxt", CONFIG.encode("utf-16-le"), "line 1, .*UTF-16"),
        ("labels.txt", "cat\nhéron".encode("cp1252"), "line 2, column 2: .*not UTF-8"),
        ("labels.txt", "cat".encode("utf-16"), "line 1, .*UTF-16"),
        ("config.pbtxt", f"{CONFIG} model_repository_agents {{}}".encode(), ".*names no agent"),
    ],
)
def test_a_file_that_would_be_misread_is_named(server, repository, name, content, cause):
    folder = write_model(repository, "m", CONFIG, {"labels.txt": "a", name: content})
    with pytest.raises(TritonError, match=f"{folder / name}: {cause}"):
        server.load("m")


def test_a_version_past_int64_fails_only_its_model(make_server, tmp_path):
    write_model(tmp_path, "huge", fixture_config(), versions=[2**63])
    write_model(tmp_path, "largest", fixture_config(), versions=[2**63 - 1])
    with make_server("*", model_repository=tmp_path, exit_on_error=False) as server:
        assert f"huge/{2**63} is above" in server.models()["huge", -1].reason
        assert server.load("largest").ready()


def test_a_model_whose_name_is_not_utf_8_is_named(make_server, tmp_path):
    write_model(tmp_path, os.fsdecode(b"caf\xe9"), fixture_config())
    with pytest.raises(TritonError, match=r"caf.*xe9.*not UTF-8"):
        make_server("*", model_repository=tmp_path).start()


@pytest.mark.parametrize("mode", ["none", "poll"])
def test_one_name_in_two_namespaces(make_server, tmp_path, mode):
    for each in "ab":
        write_model(tmp_path / each, "step", fixture_config())
        write_model(tmp_path / each, each, ensemble_config(("step", "INPUT0", "OUTPUT0")))
    options = {"model_control_mode": mode, "model_namespacing": True, "exit_timeout": 3600}
    with make_server(model_repository=[tmp_path / "a", tmp_path / "b"], **options) as server:
        if mode == "poll":
            shutil.rmtree(tmp_path / "b/step")
            server.poll_model_repository(raise_on_error=True)
            assert server.model("step").ready()
        assert server.ready() and server.model("b").infer(inputs=INPUTS).result().outputs


@pytest.mark.parametrize(("given", "meant"), [("onnx", "onnxruntime"), ("Python", "python")])
def test_a_misspelt_backend_is_corrected(server, repository, given, meant):
    write_model(repository, "m", fixture_config(backend=given))
    with pytest.raises(TritonError, match=f'write backend: "{meant}"') as caught:
        server.load("m")
    assert "Export" not in str(caught.value)


def test_a_file_with_no_version_folder_is_told_where_it_belongs(server, repository):
    write_model(repository, "m", "", {"model.onnx": ""}, versions=())
    with pytest.raises(TritonError, match=r"such as m/1/model\.py or m/1/model\.onnx"):
        server.load("m")


def test_cpu_only_serves_a_repository_that_was_written_for_gpus(make_server, tmp_path):
    text = to_pbtxt(fixture_config() | ON_GPU)
    folder = write_model(tmp_path, "m", text)
    with make_server("m", model_repository=tmp_path, cpu_only=True) as server:
        for model in (server.model("m"), server.load("m", config=fixture_config() | ON_GPU)):
            (group,) = model.config()["instance_group"]
            assert (group["kind"], group["count"]) == ("KIND_CPU", 2)
            assert model.infer(inputs=INPUTS).result().outputs
    assert (folder / "config.pbtxt").read_text() == text


def test_the_error_for_a_missing_gpu_names_the_remedy(server, repository):
    if cuda.device_count():
        pytest.skip("this machine has a GPU")
    write_model(repository, "m", to_pbtxt(fixture_config() | ON_GPU))
    with pytest.raises(TritonError, match="--cpu-only"):
        server.load("m")


def test_the_models_command_takes_cpu_only(tmp_path, backend_directory):
    write_model(tmp_path, "m", to_pbtxt(fixture_config() | ON_GPU))
    flags = ["--cpu-only", f"--backend-directory={backend_directory}"]
    assert run_python("-m", "tritonbind", "models", tmp_path, *flags).stdout.startswith("m: READY")
