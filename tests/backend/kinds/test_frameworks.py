"""PyTorch and tree models, as far as that needs none of their libraries."""

import sys

import pytest

import tritonbind
from tests.support import write_model
from tests.support.isolation import isolated
from tritonbind._server.frameworks import name_backend


@isolated
def test_without_its_package_a_model_says_what_to_install(tmp_path):
    sys.modules.update(dict.fromkeys(["torch", "xgboost", "lightgbm", "treelite"]))
    models = [
        ("model.pt", "", "", "torch"),
        ("model.pt2", "", "", "torch"),
        ("model.pt2", "", 'platform: "torch_aoti"', "torch"),
        ("model.py", "", 'backend: "pytorch" runtime: "model.py"', "torch"),
        ("a.pt2", "", 'default_model_filename: "a.pt2"', "torch"),
        ("xgboost.json", "{", "", "trees"),
        ("model.ubj", "{", "", "trees"),
        ("a.json", "{", 'default_model_filename: "a.json"', "trees"),
        ("model.txt", "tree", 'backend: "fil"', "trees"),
        ("checkpoint.tl", "\4\0\0\0", "", "trees"),
    ]
    with tritonbind.Server(model_repository=tmp_path, model_control_mode="explicit") as server:
        for number, (file, content, config, extra) in enumerate(models):
            write_model(tmp_path, f"m{number}", config, {f"1/{file}": content})
            with pytest.raises(tritonbind.TritonError, match=rf"install 'tritonbind\[{extra}\]'"):
                server.load(f"m{number}")


@pytest.mark.parametrize(
    ("files", "config", "own_backends"),
    [
        (["model.pt2"], {}, {"fil"}),
        (["model.pt2"], {"platform": "torch_aoti"}, {"fil"}),
        (["xgboost.json"], {}, {"pytorch"}),
        (["xgboost.json", "model.py"], {}, {"fil"}),
        (["xgboost.json"], {"backend": "python"}, {"fil"}),
    ],
)
def test_a_config_for_another_backend_is_left_alone(tmp_path, files, config, own_backends):
    folder, given = (
        write_model(tmp_path, "m", "", {f"1/{each}": "" for each in files}),
        dict(config),
    )
    assert not name_backend(config, folder, own_backends)
    assert config == given
