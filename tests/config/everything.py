"""Configurations that load, and that between them set each part of a ModelConfig but agents."""

from tests.models import fixture_config


def tensor(name, **more):
    return {"name": name, "data_type": "TYPE_FP32", "dims": [2], **more}


SHAPES = {"INPUT0": {"dim": [2]}}
ACCELERATORS = [{"name": "none", "parameters": {"a": "b"}}]
QUEUE = {"timeout_action": "DELAY", "default_timeout_microseconds": 2**40}
BATCHED = {
    "backend": "fixture",
    "max_batch_size": 4,
    "version_policy": {"specific": {"versions": [1]}},
    "input": [tensor("INPUT0", reshape={"shape": [1, 2]})],
    "output": [tensor("OUTPUT0", reshape={"shape": [1, 2]})],
    "batch_input": [
        {
            "kind": "BATCH_ELEMENT_COUNT",
            "target_name": ["COUNT"],
            "data_type": "TYPE_INT32",
            "source_input": ["INPUT0"],
        }
    ],
    "batch_output": [{"target_name": ["OUTPUT0"], "source_input": ["INPUT0"]}],
    "optimization": {
        "graph": {"level": 1},
        "priority": "PRIORITY_MAX",
        "cuda": {"graph_spec": [{"input": SHAPES, "graph_lower_bound": {"input": SHAPES}}]},
        "execution_accelerators": {"cpu_execution_accelerator": ACCELERATORS},
    },
    "dynamic_batching": {
        "max_queue_delay_microseconds": 10,
        "priority_levels": 2,
        "default_priority_level": 1,
        "default_queue_policy": QUEUE,
        "priority_queue_policy": {2: QUEUE},
    },
    "instance_group": [
        {
            "kind": "KIND_CPU",
            "rate_limiter": {"resources": [{"name": "r", "global": True, "count": 1}]},
            "secondary_devices": [{"kind": "KIND_NVDLA", "device_id": 3}],
        }
    ],
    "metric_tags": {"team": "a"},
    "parameters": {"delay_ms": {"string_value": "0"}},
    "model_warmup": [
        {
            "name": "zeros",
            "batch_size": 1,
            "inputs": {"INPUT0": {"data_type": "TYPE_FP32", "dims": [2], "zero_data": True}},
        }
    ],
    "model_operations": {},
    "model_transaction_policy": {"decoupled": False},
    "response_cache": {"enable": False},
}
STATE = {
    "input_name": "STATE_IN",
    "output_name": "STATE_OUT",
    "data_type": "TYPE_FP32",
    "dims": [2],
    "initial_state": [tensor("start", zero_data=True)],
}
START = {"kind": "CONTROL_SEQUENCE_START", "fp32_false_true": [0, 0.5]}
SEQUENCES = {"state": [STATE], "control_input": [{"name": "START", "control": [START]}]}
STEP = {
    "model_name": "batched",
    "model_version": -1,
    "input_map": {"INPUT0": "INPUT0"},
    "output_map": {"OUTPUT0": "OUTPUT0"},
}
CONFIGS = {
    "batched": BATCHED,
    "direct": {
        **fixture_config(),
        "version_policy": {"all": {}},
        "sequence_batching": {**SEQUENCES, "direct": {"minimum_slot_utilization": 0.5}},
    },
    "oldest": {
        **fixture_config(),
        "sequence_batching": {**SEQUENCES, "oldest": {"max_candidate_sequences": 2}},
    },
    "chain": {
        "platform": "ensemble",
        "max_batch_size": 4,
        "input": [tensor("INPUT0")],
        "output": [tensor("OUTPUT0")],
        "ensemble_scheduling": {"step": [STEP]},
    },
}
