"""The settings that reach ONNX Runtime."""

import onnxruntime
import pytest

import tritonbind
from tests.backend.kinds.asking import ask, parameters
from tests.backend.kinds.onnx.graphs import ADD_ONE
from tritonbind.backend._kinds.onnx import session

LEVELS = onnxruntime.GraphOptimizationLevel


@pytest.fixture
def opened(monkeypatch):
    """The real sessions that were opened."""
    sessions, real = [], onnxruntime.InferenceSession

    def record(*arguments, **keywords):
        sessions.append(real(*arguments, **keywords))
        return sessions[-1]

    monkeypatch.setattr(onnxruntime, "InferenceSession", record)
    return sessions


def test_threads_and_memory(serve, opened):
    config = parameters(
        intra_op_thread_count="3",
        inter_op_thread_count="2",
        execution_mode="1",
        enable_mem_arena="1",
        enable_mem_pattern="False",
        **{"memory.enable_memory_arena_shrinkage": "cpu:0"},
    )
    assert ask(serve(ADD_ONE, config), x=[[1, 2]]) == {"y": [[2, 3]]}
    options = opened[0].get_session_options()
    assert (options.intra_op_num_threads, options.inter_op_num_threads) == (3, 2)
    assert options.execution_mode == onnxruntime.ExecutionMode.ORT_PARALLEL
    assert (options.enable_cpu_mem_arena, options.enable_mem_pattern) == (True, False)


@pytest.mark.parametrize(
    ("level", "expected"),
    [
        (-1, LEVELS.ORT_ENABLE_BASIC),
        (0, LEVELS.ORT_ENABLE_ALL),
        (1, LEVELS.ORT_ENABLE_EXTENDED),
        (2, LEVELS.ORT_DISABLE_ALL),
    ],
)
def test_graph_optimisation(serve, opened, level, expected):
    serve(ADD_ONE, {"optimization": {"graph": {"level": level}}})
    assert opened[0].get_session_options().graph_optimization_level == expected


@pytest.mark.parametrize(("threads", "sessions"), [("0", 1), ("1", 1), ("2", 3)])
def test_instances_share_a_session_unless_each_has_its_threads(serve, opened, threads, sessions):
    instances = "instance_group { count: 3 kind: KIND_CPU }"
    serve(ADD_ONE, instances + parameters(intra_op_thread_count=threads))
    assert len(opened) == sessions


# Without a GPU the core refuses KIND_GPU before any backend sees it.


def test_the_options_of_the_gpu_providers(serve):
    tensorrt = {
        "precision_mode": "FP16",
        "max_workspace_size_bytes": "1024",
        "trt_engine_cache_enable": "1",
        "int8_calibration_table_name": "1",
    }
    config = serve(ADD_ONE, parameters(cudnn_conv_algo_search="1")).config()
    config["optimization"]["execution_accelerators"] = {
        "gpu_execution_accelerator": [
            {"name": "cuda", "parameters": {"cudnn_conv_use_max_workspace": "0"}},
            {"name": "tensorrt", "parameters": tensorrt},
        ]
    }
    assert session.providers(config, None) == [("CPUExecutionProvider", {})]
    (first, tensorrt), (second, cuda), (last, _) = session.providers(config, 1)
    assert [first[:4], second[:4], last[:3]] == ["Tens", "CUDA", "CPU"]
    assert tensorrt == {
        "device_id": "1",
        "trt_fp16_enable": "True",
        "trt_max_workspace_size": "1024",
        "trt_engine_cache_enable": "True",
        "trt_int8_calibration_table_name": "1",
    }
    assert cuda == {
        "device_id": "1",
        "cudnn_conv_use_max_workspace": "0",
        "cudnn_conv_algo_search": "HEURISTIC",
    }


def test_a_gpu_needs_the_package_for_it(serve, repository):
    model = serve(ADD_ONE)
    file = repository / model.name / "1/model.onnx"
    with pytest.raises(tritonbind.UnsupportedError, match=r"install onnxruntime-gpu .*--cpu-only"):
        session.open_session(file, model.config(), session.Settings({}), gpu=0)
