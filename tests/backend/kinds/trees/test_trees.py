"""XGBoost, LightGBM and Treelite models, against the libraries that made them."""

import base64
import codecs
import functools
import json
import pickle
import re
import zlib

import lightgbm
import numpy as np
import pytest
import treelite
import xgboost
from sklearn import ensemble

import tritonbind
from tests.backend.kinds.asking import (
    ask,
    batches_of,
    megabytes,
    parameters,
    run_example,
    statistics,
    tensors,
    together,
)
from tests.support import run_script, write_model

pytestmark = pytest.mark.integration

_random = np.random.default_rng(0)
X = _random.normal(size=(300, 4)).astype(np.float32)
SCORE = X[:, 0] + X[:, 1] + _random.normal(size=300)
TARGETS = {0: SCORE, 2: (SCORE > 0).astype(int), 3: np.digitize(SCORE, [-1, 1])}
X[_random.random(X.shape) < 0.1] = np.nan
ROWS = X[:40]
FILES = {
    "xgboost_json": "xgboost.json",
    "xgboost_ubj": "xgboost.ubj",
    "xgboost": "xgboost.model",
    "lightgbm": "model.txt",
    "treelite_checkpoint": "checkpoint.tl",
}


@functools.cache
def trained(model_type, classes=0, **options):
    """An estimator, and its file. With no classes it is a regression."""
    kind, options = "Classifier" if classes else "Regressor", {"n_estimators": 5, **options}
    if model_type == "lightgbm":
        model = getattr(lightgbm, f"LGBM{kind}")(verbose=-1, **options).fit(X, TARGETS[classes])
        data = model.booster_.model_to_string().encode()
    elif model_type == "treelite_checkpoint":
        model = getattr(ensemble, f"RandomForest{kind}")(random_state=0, **options)
        data = treelite.sklearn.import_model(model.fit(X, TARGETS[classes])).serialize_bytes()
    else:
        model = getattr(xgboost, f"XGB{kind}")(**options).fit(X, TARGETS[classes])
        data = bytes(model.get_booster().save_raw("json" if "json" in model_type else "ubj"))
    return model, {FILES[model_type]: data}


def config(width=1, columns=4, *, start="max_batch_size: 64", **settings):
    given = tensors("input", dims=[columns], names="input__0")
    returned = tensors("output", dims=[width], names="output__0")
    return f'backend: "fil" {start} {given} {returned} {parameters(**settings)}\n'


def predict(model, rows=ROWS, name="output__0"):
    return model.infer(inputs={"input__0": rows}).result(timeout=30).outputs[name].as_numpy()


def assert_same(answer, expected):
    np.testing.assert_allclose(answer, expected.astype(np.float32), atol=1e-5, strict=True)


@pytest.mark.parametrize("model_type", FILES)
def test_regression(serve_files, model_type):
    library, files = trained(model_type)
    for given in config(model_type=model_type, is_classifier="false"), None:
        assert_same(predict(model := serve_files(files, given)), library.predict(ROWS))
    for rows in X[:1], X:
        assert_same(predict(model, rows), library.predict(rows))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("model_type", ["xgboost_json", "lightgbm", "treelite_checkpoint"])
def test_classes_and_probabilities(serve_files, model_type, classes):
    library, files = trained(model_type, classes)
    settings = {"model_type": model_type, "is_classifier": "true", "threshold": 0.5}
    assert_same(predict(serve_files(files, config(**settings))), library.predict(ROWS))
    model = serve_files(files, config(classes, predict_proba="true", **settings))
    assert_same(predict(model), library.predict_proba(ROWS))


def test_one_score_as_a_probability_and_against_a_threshold(serve_files):
    library, files = trained("xgboost_json", 2)
    chances = library.predict_proba(ROWS)[:, 1]
    model = serve_files(files, config(is_classifier="true", predict_proba="true"))
    assert_same(predict(model), chances)
    threshold = np.sort(chances)[30]
    older = config(output_class="true", is_classifier="false", threshold=threshold, algo="NAIVE")
    assert_same(predict(serve_files(files, older)), chances > threshold)


def test_the_probabilities_of_boosted_classes_are_a_softmax(serve_files):
    given = config(3, is_classifier="true", predict_proba="true")
    library, files = trained("xgboost_json", 3, objective="multi:softmax")
    assert_same(predict(serve_files(files, given)), library.predict_proba(ROWS))
    library, files = trained("lightgbm", 3, objective="multiclassova")
    powers = np.exp(library.predict(ROWS, raw_score=True))
    checkpoint = treelite.frontend.from_lightgbm(library.booster_).serialize_bytes()
    for each in files, {"checkpoint.tl": checkpoint}:
        assert_same(predict(serve_files(each, given)), powers / powers.sum(1, keepdims=True))


def test_an_early_stop_counts_unless_the_config_is_for_nvidias_backend(serve_files, logged):
    library = xgboost.XGBClassifier(early_stopping_rounds=9)
    library.fit(X[100:], TARGETS[3][100:], eval_set=[(X[:100], TARGETS[3][:100])], verbose=False)
    files = {"xgboost.json": bytes(library.get_booster().save_raw("json"))}
    best, whole = library.predict_proba(ROWS), library.get_booster().inplace_predict(ROWS)
    assert np.abs(best - whole).max() > 0.01
    settings = {"is_classifier": "true", "predict_proba": "true"}
    for given, expected in [
        (config(3, **settings), whole),
        (config(3, use_best_iteration="true", **settings), best),
        ("max_batch_size: 64", best),
        (None, best),
    ]:
        assert_same(predict(model := serve_files(files, given)), expected)
        assert any(f"{model.name!r} was stopped early" in each for each in logged()) == (
            expected is whole
        )


def test_xgboosts_old_binary_format(serve_files):
    # XGBoost 2.1 wrote this stump, whose leaves are 3 and 7.
    stump = (
        "eNpLysxLYwACRgYIgNFMUDaMTw8gAKWLUtOtigtLE4tSU1KLivKL2KDi6UklRamp9HYVqQDkNmY0/kC79z8QMEJjFQIa"
        "7EHEfyiAiDk4wNQixB6AxBxBkgwMCxwYUPQ7oPEfODCgpSJOKJ2flJWaXJJZluoKFahWykvMTVWyUkKPayUdkFB8Tn5x"
        "cXxBYlFirpJVtVJxcmJOanxBfnF8eWpmekYJUJ+hUm0tAA+4QyA="
    )
    model = serve_files({"xgboost.model": zlib.decompress(base64.b64decode(stump))}, config(1, 1))
    assert ask(model, input__0=[[0], [1]]) == {"output__0": [3, 7]}


@pytest.mark.parametrize(
    "options",
    [
        {"booster": "dart"},
        {"tree_method": "exact", "gamma": 3},
        {"multi_strategy": "multi_output_tree"},
        {"num_parallel_tree": 2},
        {"gamma": 1e9},
    ],
    ids=str,
)
def test_unusual_trees_are_not_taken_for_damaged(serve_files, options):
    library, files = trained("xgboost_ubj", 3, **options)
    assert_same(predict(serve_files(files)), library.predict_proba(ROWS))


@pytest.mark.parametrize("booster", ["gbtree", "dart"])
def test_instances_answer_any_number_of_rows_at_once(serve_files, booster):
    library, files = trained("xgboost_json", 3, booster=booster)
    start = "max_batch_size: 300 instance_group { kind: KIND_CPU count: 4 }"
    model = serve_files(files, config(3, start=start, is_classifier="true", predict_proba="true"))
    parts = [slice(first, first + size) for first in range(50) for size in (1, 250, 7, 65)]
    expected = library.predict_proba(X)
    for part, responses in [(each, model.infer(inputs={"input__0": X[each]})) for each in parts]:
        answer = responses.result(timeout=30).outputs["output__0"].as_numpy()
        np.testing.assert_array_equal(answer, expected[part])


def test_shapley_values(serve_files):
    shapley = tensors("output", dims=[15], names="treeshap_output")
    library, files = trained("xgboost_json", 3)
    expected = library.get_booster().predict(xgboost.DMatrix(ROWS), pred_contribs=True)
    model = serve_files(files, config(3) + shapley)
    assert_same(predict(model, name="treeshap_output"), expected.reshape(40, 15))
    library, files = trained("lightgbm", 3)
    model = serve_files(files, config(3) + shapley)
    assert_same(predict(model, name="treeshap_output"), library.predict(ROWS, pred_contrib=True))
    with pytest.raises(tritonbind.TritonError, match="no Shapley values: remove the output"):
        serve_files(trained("treelite_checkpoint", 3)[1], config(3) + shapley)


def test_a_batch_is_one_run_and_a_wrong_number_of_columns_fails_alone(serve_files):
    library, files = trained("treelite_checkpoint")
    model = serve_files(files, config(columns=-1, start=batches_of(3)))
    first, rest = together(model, {"input__0": X[:1]}, {"input__0": X[1:3]})
    assert_same(np.float32(first["output__0"] + rest["output__0"]), library.predict(X[:3]))
    with pytest.raises(tritonbind.InvalidArgumentError, match="3 columns, but the model takes 4"):
        predict(model, X[:3, :3])


def test_requests_are_merged_only_where_the_config_asks(serve_files):
    files = trained("lightgbm")[1]
    model = serve_files(files)
    assert len(list(model.map({"input__0": X[:1]} for _ in range(50)))) == 50
    assert statistics(model)["execution_count"] == 50
    assert predict(model, X[:0]).shape == (0,)
    assert "dynamic_batching" in serve_files(files, "max_batch_size: 8").config()


@pytest.mark.parametrize("model_type", ["xgboost_json", "lightgbm"])
def test_a_text_file_as_windows_saves_it_under_any_name(serve_files, model_type):
    library, files = trained(model_type)
    data = codecs.BOM_UTF8 + files[FILES[model_type]].replace(b"\n", b"\r\n") + b"\r\n"
    model = serve_files({"mon modèle": data}, config() + 'default_model_filename: "mon modèle"')
    assert_same(predict(model), library.predict(ROWS))


def with_tree(**fields):
    model = json.loads(trained("xgboost_json")[1]["xgboost.json"])
    for name, (node, value) in fields.items():
        model["learner"]["gradient_booster"]["model"]["trees"][0][name][node] = value
    return {"xgboost.json": json.dumps(model)}


def with_leaves_beyond():
    model = treelite.sklearn.import_model(trained("treelite_checkpoint", 3)[0])
    tree = model.get_tree_accessor(0)
    tree.set_field("leaf_vector_end", tree.get_field("leaf_vector_end") + 10**9)
    return {"checkpoint.tl": model.serialize_bytes()}


def changed(model_type, change):
    return {name: change(data) for name, data in trained(model_type)[1].items()}


ONE_BASE_SCORE = rb"(\x80\?\x01\0{6})\0"
DAMAGED = "damaged.*save it again"
TWO_TARGETS = xgboost.XGBRegressor(n_estimators=1).fit(X, np.ones((300, 2))).get_booster()
REFUSED = {
    "columns": (trained("lightgbm")[1], config(columns=5), "rows of 4 features: give it dims"),
    "classes": (trained("lightgbm", 3)[1], config(2), "gives 3 for each row: change dims"),
    "name": (trained("lightgbm")[1], config().replace("input__0", "x"), "has only input__0"),
    "type": (trained("lightgbm")[1], config().replace("FP32", "FP64"), "as TYPE_FP32"),
    "threshold": (trained("lightgbm")[1], config(threshold="half"), "must be a number"),
    "model_type": (trained("lightgbm")[1], config(model_type="catboost"), "must be one of"),
    "format": (
        {"xgboost.json": trained("lightgbm")[1]["model.txt"]},
        config(model_type="xgboost_json"),
        "not of that type: write lightgbm",
    ),
    "file": ({"other": ""}, config(model_type="lightgbm"), "has no file .*model.txt"),
    "targets": ({"xgboost.ubj": bytes(TWO_TARGETS.save_raw())}, None, "predicts 2 targets"),
    "pickle": ({"xgboost.model": pickle.dumps(TWO_TARGETS)}, None, "a pickle.*save_model"),
    "empty": ({"xgboost.model": ""}, None, DAMAGED),
    "half of UBJSON": (changed("xgboost_ubj", lambda data: data[:2000]), None, DAMAGED),
    "half of text": (changed("lightgbm", lambda data: data[:2000]), None, DAMAGED),
    "half a checkpoint": (changed("treelite_checkpoint", lambda data: data[:2000]), None, DAMAGED),
    "a crash": (
        changed("lightgbm", lambda data: re.sub(b"num_leaves=", b"num_leaves=9", data)),
        None,
        DAMAGED,
    ),
    "a count with no end": (
        changed(
            "treelite_checkpoint", lambda data: re.sub(ONE_BASE_SCORE, rb"\1\377", data, count=1)
        ),
        None,
        DAMAGED,
    ),
    "a leaf too far": (with_leaves_beyond(), None, "a node lies outside"),
    "a class too far": (
        changed("xgboost_json", lambda data: data.replace(b'"tree_info":[0', b'"tree_info":[1')),
        None,
        DAMAGED,
    ),
    "a loop": (with_tree(left_children=(3, 1)), None, DAMAGED),
    "a column too far": (with_tree(split_indices=(3, 10**8)), None, DAMAGED),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_load_fails_with_the_cause_and_the_remedy(serve_files, case):
    files, given, message = REFUSED[case]
    with pytest.raises(tritonbind.TritonError, match=message):
        serve_files(files, given)


def test_a_model_outlives_its_file_and_an_unload_frees_it(serve_files, library_server):
    (server, repository), (library, _) = library_server, trained("treelite_checkpoint")
    forest = treelite.Model.concatenate([treelite.sklearn.import_model(library)] * 300)
    model = serve_files({"checkpoint.tl": forest.serialize_bytes()})
    (repository / model.name / "1/checkpoint.tl").write_bytes(b"")
    np.testing.assert_allclose(predict(model), library.predict(ROWS), atol=1e-4)
    loaded = megabytes()
    server.unload(model, wait_until_unloaded=True)
    assert megabytes() < loaded - 20


def test_a_repository_for_a_gpu_on_one_cpu_whose_threads_sleep(tmp_path):
    for model_type in "xgboost_json", "lightgbm":
        files = {f"1/{name}": data for name, data in trained(model_type)[1].items()}
        write_model(tmp_path, model_type, config() + "instance_group { kind: KIND_GPU }", files)
    result = run_script(
        """
        import os, sys, numpy, tritonbind

        os.sched_setaffinity(0, allowed := {min(os.sched_getaffinity(0))})
        before = set(os.listdir("/proc/self/task"))
        with tritonbind.Server(model_repository=sys.argv[1], cpu_only=True) as server:
            for name in "xgboost_json", "lightgbm":
                server.model(name).infer(inputs={"input__0": numpy.ones((64, 4), "f")}).result()
            for each in set(os.listdir("/proc/self/task")) - before:
                assert os.sched_getaffinity(int(each)) == allowed
        """,
        tmp_path,
        env={"OMP_DISPLAY_ENV": "VERBOSE"},
    )
    assert set(re.findall(r"GOMP_SPINCOUNT = '(\d+)'", result.stderr)) == {"0"}


def test_the_manuals_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_example("trees.md")
    assert capsys.readouterr().out == "[0.1 0.9]\n"
