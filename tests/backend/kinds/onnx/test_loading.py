"""How an ONNX model is found, how its configuration is completed, and what is refused."""

import numpy as np
import onnx
import pytest

import tritonbind
from tests import support
from tests.backend.kinds.asking import ask
from tests.backend.kinds.onnx.graphs import ADD_ONE, graph, write_onnx

IDENTITY = "({0} x) => ({0} y) {{ y = Identity(x) }}".format


def tensors(input="data_type: TYPE_FP32 dims: 2", output="data_type: TYPE_FP32 dims: 2", batch=8):
    return f'max_batch_size: {batch} input {{ name: "x" {input} }} output {{ name: "y" {output} }}'


def signature(config):
    return [
        (each["name"], each["data_type"], each["dims"], each.get("reshape"))
        for each in config["input"] + config["output"]
    ]


@pytest.mark.parametrize(
    "config",
    [
        None,
        "",
        'backend: "onnxruntime"',
        'platform: "onnxruntime_onnx"',
        'backend: "onnxruntime" runtime: "libtriton_onnxruntime.so"',
        'output { name: "y" data_type: TYPE_FP32 dims: 2 }',
    ],
)
def test_the_configuration_is_completed_from_the_graph(serve, config):
    model = serve(ADD_ONE, config)
    completed = model.config()
    assert signature(completed) == [("x", "TYPE_FP32", [2], None), ("y", "TYPE_FP32", [2], None)]
    assert (completed["max_batch_size"], "dynamic_batching" in completed) == (4, False)
    assert model.metadata()["platform"] == "onnxruntime_onnx"
    assert ask(model, x=[[1, 2]]) == {"y": [[2, 3]]}


@pytest.mark.parametrize(
    ("shape", "config", "batch", "is_dynamic", "dims", "reshape"),
    [
        ("float[n, m]", "max_batch_size: 16", 16, True, [-1], None),
        ("float[n, 3]", "max_batch_size: 1", 1, False, [3], None),
        ("float[n, 3]", "sequence_batching {}", 4, False, [3], None),
        ("float[n]", None, 4, False, [1], {"shape": []}),
        ("float[n, 3]", "dynamic_batching {}", 4, True, [3], None),
        ("float[1, m]", None, 0, False, [1, -1], None),
        ("float", None, 0, False, [1], None),
    ],
)
def test_batching_follows_the_first_dimension(
    serve, shape, config, batch, is_dynamic, dims, reshape
):
    completed = serve(IDENTITY(shape), config).config()
    assert (completed["max_batch_size"], "dynamic_batching" in completed) == (batch, is_dynamic)
    assert signature(completed) == [(name, "TYPE_FP32", dims, reshape) for name in "xy"]


def test_a_whole_configuration_is_left_alone(serve):
    config = serve(ADD_ONE, tensors(*["data_type: TYPE_FP32 dims: [-1, 2]"] * 2, batch=0)).config()
    assert (config["max_batch_size"], "dynamic_batching" in config) == (0, False)


@pytest.mark.parametrize(
    ("model", "config", "message"),
    [
        (
            ADD_ONE,
            tensors(input="data_type: TYPE_FP64 dims: 2"),
            "input 'x' is TYPE_FP64 in the configuration, but TYPE_FP32 in the graph",
        ),
        (
            ADD_ONE,
            tensors(output="data_type: TYPE_STRING dims: 2"),
            "output 'y' is TYPE_STRING in the configuration, but TYPE_FP32 in the graph",
        ),
        (ADD_ONE, tensors(input="data_type: TYPE_FP32 dims: 3"), r"'x'.*\[-1, 3\].*\[-1, 2\]"),
        (ADD_ONE, tensors(input="data_type: TYPE_FP32 dims: -1"), r"'x'.*\[-1, -1\].*\[-1, 2\]"),
        (ADD_ONE, tensors(batch=0), r"'x' has shape \[2\] in the configuration, but \[-1, 2\]"),
        (IDENTITY("float[n, m]"), tensors(), r"output 'y'.*\[-1, 2\].*\[-1, -1\]"),
        (IDENTITY("float"), tensors(batch=0), r"'x' has shape \[2\].* a scalar"),
        (IDENTITY("float[1, 2]"), tensors(), r"max_batch_size is 8, but input 'x'.*\[1, 2\]"),
        (
            IDENTITY("float[1, 2]"),
            "max_batch_size: 8",
            r"max_batch_size is 8, but input 'x'.*\[1, 2\]",
        ),
        (ADD_ONE, tensors().replace('"x"', '"z"'), r"input 'z', but the graph has only \['x'\]"),
        (ADD_ONE, tensors().replace('"y"', '"z"'), r"output 'z', but the graph has only \['y'\]"),
        (
            "(float[n, 2] x, float[n, 2] w) => (float[n, 2] y) { y = Add(x, w) }",
            tensors(),
            r"needs input 'w', but the configuration has only \['x'\]",
        ),
        (
            IDENTITY("float[2]"),
            tensors(input="data_type: TYPE_FP32 dims: 2 optional: true", batch=0),
            "'x' is optional in the configuration, but the graph has no default",
        ),
        (
            ADD_ONE,
            tensors() + ' sequence_batching { control_input { name: "START" control '
            "{ kind: CONTROL_SEQUENCE_START fp32_false_true: [0, 1] } } }",
            "input 'START', but the graph has only",
        ),
        (
            "(float[n] x) => (seq(float[n]) y) { y = SequenceConstruct(x) }",
            None,
            r"output 'y' is seq\(tensor\(float\)\) in the graph.*only tensors",
        ),
        (
            "(float[n, 2] x) => (seq(map(int64, float)) y) "
            "{ y = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(x) }",
            "max_batch_size: 8",
            r"output 'y' is seq\(map.*zipmap=False",
        ),
        (ADD_ONE, "parameters { key: 'execution_mode' value { string_value: '2' } }", "up to 1"),
        (
            ADD_ONE,
            "parameters { key: 'intra_op_thread_count' value { string_value: 'all' } }",
            "intra_op_thread_count must be an integer .*'all'",
        ),
        (
            ADD_ONE,
            "optimization { execution_accelerators { cpu_execution_accelerator { name: 'x' } } }",
            "accelerator 'x' is not one of",
        ),
        (
            ADD_ONE,
            "optimization { execution_accelerators "
            "{ cpu_execution_accelerator { name: 'openvino' } } }",
            "install onnxruntime-openvino",
        ),
        (ADD_ONE, "model_operations { op_library_filename: 'absent.so' }", "absent.so"),
        (ADD_ONE, "backend: 'onnxruntime' default_model_filename: 'b'", "has no file .*/1/b"),
        (b"", None, "cannot load .*model.onnx"),
        (b"version https://git-lfs", None, "cannot load .*model.onnx"),
        (graph(ADD_ONE).SerializeToString()[:-20], None, "cannot load .*model.onnx"),
    ],
    ids=lambda value: value[-40:] if isinstance(value, str) else "",
)
def test_a_load_fails_with_its_cause(serve, model, config, message):
    with pytest.raises(tritonbind.TritonError, match=message):
        serve(model, config)


def test_a_damaged_file_fails_its_own_load_only(tmp_path):
    write_onnx(tmp_path, "damaged", b"\x08\x09\x3a\xff\xff")
    write_onnx(tmp_path, "sound", ADD_ONE)
    options = {"exit_on_error": False, "log_error": False}
    with tritonbind.Server(model_repository=tmp_path, **options) as server:
        assert "cannot load" in server.models()["damaged", 1].reason
        assert ask(server.model("sound"), x=[[1, 2]]) == {"y": [[2, 3]]}


@pytest.mark.parametrize(
    ("file", "config"),
    [
        ("model.onnx", None),
        ("model.onnx/model.onnx", None),
        ("mon modèle.bin", 'backend: "onnxruntime" default_model_filename: "mon modèle.bin"'),
    ],
)
def test_any_file_name_with_weights_beside_it(serve, repository, file, config):
    model = graph("(float[n, 400] x) => (float[n, 400] y) { y = Add(x, weights) }")
    weights = np.arange(400, dtype=np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
    served = serve(model, config, file=file, save_as_external_data=True, location="weights")
    assert next((repository / served.name).rglob("weights")).stat().st_size == weights.nbytes
    assert ask(served, x=[weights]) == {"y": [(2 * weights).tolist()]}


def test_versions_and_a_reload(server, serve, repository):
    name = serve(ADD_ONE, "version_policy { all {} }").name
    write_onnx(repository, name, IDENTITY("float[n, 2]"), "version_policy { all {} }", version=2)
    server.load(name)
    answers = [ask(server.model(name, version), x=[[1, 2]])["y"] for version in (1, 2, -1)]
    assert answers == [[[2, 3]], [[1, 2]], [[1, 2]]]


def test_a_model_given_as_bytes(server):
    files = {"1/model.onnx": graph(ADD_ONE).SerializeToString()}
    model = server.load("onnx_bytes", config={"backend": "onnxruntime"}, files=files)
    assert ask(model, x=[[1, 2]]) == {"y": [[2, 3]]}
    server.unload(model)


@pytest.mark.parametrize(
    "python_backend",
    ["in_process", pytest.param("subprocess", marks=pytest.mark.nvidia_python_backend)],
)
def test_with_any_python_backend_and_the_servers_settings(tmp_path, python_backend):
    write_onnx(tmp_path, "add", ADD_ONE)
    finished = support.run_script(
        """
        import sys, tritonbind

        with tritonbind.Server(
            model_repository=sys.argv[1],
            python_backend=sys.argv[2],
            backend_configuration={"onnxruntime": {"default-max-batch-size": "9"}},
        ) as server:
            model = server.model("add")
            y = model.infer(inputs={"x": [[1, 2]]}).result().outputs["y"].as_numpy()
            print(y.tolist(), model.config()["max_batch_size"])
        """,
        tmp_path,
        python_backend,
        env=support.nvidia_backend_env() if python_backend == "subprocess" else None,
    )
    assert finished.stdout == "[[2.0, 3.0]] 9\n"


def test_without_the_package_the_error_says_what_to_install(tmp_path):
    write_onnx(tmp_path, "add", ADD_ONE)
    support.run_script(
        r"""
        import sys, pytest, tritonbind

        sys.modules["onnxruntime"] = None
        with pytest.raises(tritonbind.TritonError, match=r"pip install 'tritonbind\[onnx\]'"):
            tritonbind.Server(model_repository=sys.argv[1]).start()
        """,
        tmp_path,
    )
