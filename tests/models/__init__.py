"""The configs of the shared test models, as dictionaries. tests/README.md lists them."""

from pathlib import Path

DATA_TYPES = [
    "BOOL", "UINT8", "UINT16", "UINT32", "UINT64", "INT8", "INT16", "INT32", "INT64",
    "FP16", "FP32", "FP64", "BF16", "BYTES",
]  # fmt: skip
LABELS = ["cat", "dog", "héron"]
INTERNAL = 1  # TRITONSERVER_ERROR_INTERNAL


def tensor(name, data_type="FP32", dims=(-1,), **fields):
    data_type = "STRING" if data_type == "BYTES" else data_type
    return {"name": name, "data_type": f"TYPE_{data_type}", "dims": list(dims), **fields}


def fixture_config(*data_types, dims=(-1,), options=None, **fields):
    """A fixture model with one INPUTn and OUTPUTn for each data type (default: one FP32)."""
    numbered = list(enumerate(data_types or ["FP32"]))
    return {
        "backend": "fixture",
        "input": [tensor(f"INPUT{n}", data_type, dims) for n, data_type in numbered],
        "output": [tensor(f"OUTPUT{n}", data_type, dims) for n, data_type in numbered],
        "instance_group": [{"kind": "KIND_CPU"}],
        "parameters": {
            name: {"string_value": value if isinstance(value, str) else str(int(value))}
            for name, value in (options or {}).items()
        },
        **fields,
    }


def ensemble_config(*steps):
    """An FP32 ensemble of (model, source, result) steps; results named OUTPUTn are its outputs."""
    return {
        "platform": "ensemble",
        "input": [tensor("INPUT0")],
        "output": [tensor(result) for _, _, result in steps if result.startswith("OUTPUT")],
        "ensemble_scheduling": {
            "step": [
                {
                    "model_name": model,
                    "model_version": -1,
                    "input_map": {"INPUT0": source},
                    "output_map": {"OUTPUT0": result},
                }
                for model, source, result in steps
            ]
        },
    }


MODELS = {
    "identity": fixture_config(),
    **{f"identity_{name.lower()}": fixture_config(name) for name in DATA_TYPES},
    "identity_2d": fixture_config(dims=(-1, -1)),
    "pair": fixture_config("FP32", "INT32"),
    "optional": fixture_config(
        "FP32", "FP32", input=[tensor("INPUT0"), tensor("INPUT1", optional=True)]
    ),
    "batching": fixture_config(
        max_batch_size=8, dynamic_batching={"max_queue_delay_microseconds": 1000}
    ),
    "labels": fixture_config(output=[tensor("OUTPUT0", label_filename="labels.txt")]),
    "echo": fixture_config(options={"echo": True}),
    "slow": fixture_config(options={"delay_ms": 200}),
    "error": fixture_config(options={"error_code": INTERNAL}),
    "stream": fixture_config(
        output=[tensor("OUTPUT0"), tensor("INDEX", "INT32", [1])],
        model_transaction_policy={"decoupled": True},
        options={"responses": 3},
    ),
    "sequence": fixture_config(
        max_batch_size=1,
        sequence_batching={
            "max_sequence_idle_microseconds": 5_000_000,
            "oldest": {"max_candidate_sequences": 16},
        },
        options={"echo": True},
    ),
    "cached": fixture_config(response_cache={"enable": True}),
    "priority": fixture_config(
        max_batch_size=1,
        dynamic_batching={
            "priority_levels": 3,
            "default_priority_level": 2,
            "default_queue_policy": {"allow_timeout_override": True},
        },
        options={"echo": True},
    ),
    "ensemble": ensemble_config(("identity", "INPUT0", "half"), ("identity", "half", "OUTPUT0")),
    "ensemble_failing": ensemble_config(
        ("slow", "INPUT0", "OUTPUT0"), ("error", "INPUT0", "OUTPUT1")
    ),
}

# Kept apart because they load only where a Python backend works.
PYTHON_MODELS = {
    "add_one": fixture_config(backend="python"),
    "add_one_in_worker": fixture_config(backend="python", options={"python_backend": "worker"}),
}

FILES = {
    "labels": {"labels.txt": "".join(f"{label}\n" for label in LABELS)},
    "add_one": {"1/model.py": Path(__file__).with_name("add_one.py").read_text()},
    "add_one_in_worker": {
        "1/model.py": Path(__file__).with_name("telling_pid.py").read_text(),
        "1/add_one.py": Path(__file__).with_name("add_one.py").read_text(),
    },
}
