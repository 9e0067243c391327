"""Asks models/probe.py everything, and prints what came back. The backend is the environment's."""

import json
import os
import sys
from pathlib import Path

import numpy as np

import tritonbind
from tests.support import write_model

CODES = ["UNKNOWN", "INTERNAL", "NOT_FOUND", "INVALID_ARG", "UNAVAILABLE", "UNSUPPORTED"]
CODES += ["ALREADY_EXISTS", "CANCELLED"]


def write_models(repository):
    def tensor(name, data_type, dims=(-1,), **more):
        return {"name": name, "data_type": f"TYPE_{data_type}", "dims": list(dims), **more}

    optional = [("IN", "FP32"), ("TEXT", "STRING", (-1, -1)), ("FLAG", "BOOL"), ("HALF", "FP16")]
    plain = {
        "input": [tensor(*each, optional=True) for each in optional],
        "output": [tensor("OUT", "FP32"), tensor("REPORT", "STRING")],
    }
    required = {**plain, "input": [tensor("IN", "FP32")]}
    decoupled = {**plain, "model_transaction_policy": {"decoupled": True}}
    configs = {
        "probe": plain,
        "double": required,
        "spare": required,
        "count": decoupled,
        "iterative": {**decoupled, **required, "sequence_batching": {"iterative_sequence": True}},
        "completed": {},
    }
    source = Path(__file__).with_name("models").joinpath("probe.py").read_text(encoding="utf-8")
    for name, config in configs.items():
        write_model(repository, name, {"backend": "python", **config}, {"1/model.py": source})
    return [name for name in configs if name != "spare"]


def summary(response):
    if response.error:
        return type(response.error).__name__
    outputs = {name: tensor.as_numpy().tolist() for name, tensor in response.outputs.items()}
    return {name: repr(value) if name == "REPORT" else value for name, value in outputs.items()}


def observe(server):
    def ask(case, model="probe", parameters=None, **options):
        options.setdefault("inputs", {"IN": [1, 2, 3]})
        parameters = {"case": case, **(parameters or {})}
        return server.model(model).infer(parameters=parameters, raise_on_error=False, **options)

    def reported(*arguments, **options):
        (response,) = ask(*arguments, **options)
        assert not response.error, response.error
        return json.loads(response.outputs["REPORT"].as_numpy().item())

    def stream(*arguments, **options):
        return [[summary(response), response.final] for response in ask(*arguments, **options)]

    reports = ["arguments", "own_sender", "misuse", "helpers", "config_conflicts", "metrics"]
    seen = {case: reported(case) for case in [*reports, "calls", "iterator", "async_calls"]}
    seen["loading"] = reported("loading")
    seen["published"] = sorted(
        line for line in server.metrics().split("\n") if line[:6] == "probe_"
    )
    seen["completed"] = reported("arguments", "completed", inputs={"IN": [[1]]})["config"]
    seen["default fields"] = reported("fields")
    seen["fields"] = [
        reported(
            "fields",
            parameters={"text": "é", "number": -3, "truth": True, "real": 0.5},
            request_id="first",
            correlation_id=correlation_id,
            flags=3,
            timeout=60_000_000,
            requested_outputs=["REPORT"],
        )
        for correlation_id in (2**63, "name")
    ]
    inputs = {"IN": [], "TEXT": [["é", ""], [b"\0\xff", "x"]], "FLAG": [True], "HALF": [0.5]}
    seen["tensors"] = reported("tensors", inputs=inputs)

    array = np.arange(3, dtype=np.float32)
    seen["written input"] = [stream("double", inputs={"IN": array}), array.tolist()]
    seen["empty"] = stream("double", inputs={"IN": []})
    for case in ("strided", "dlpack", "exception", "not_a_response"):
        seen[case] = stream(case)
    seen["texts"] = [stream("texts", "probe", {"kind": k}) for k in ("object", "fixed", "empty")]
    seen["requested outputs"] = stream("both_outputs", requested_outputs=["OUT"])
    errors = [ask("error", "probe", {"code": code}).result().error for code in CODES]
    seen["errors"] = [[type(error).__name__, str(error)] for error in errors]

    seen["streams"] = [stream("count", "count", inputs={"IN": [n]}) for n in (0, 2)]
    for case in ("async_count", "error_then_more", "exception", "both_outputs", "sender_misuse"):
        seen[f"decoupled {case}"] = stream(case, "count")
    seen["sender misuse"] = reported("what_was_seen", "count")
    responses = ask("until_cancelled", "count")
    first = summary(next(responses))
    responses.cancel()
    seen["cancelled"] = [first, *map(summary, responses)]
    seen["iterative"] = stream("iterative", "iterative")
    (statistics,) = server.model("double").statistics()["model_stats"]
    seen["statistics"] = [statistics["inference_count"], statistics["execution_count"]]
    # NVIDIA's backend can abort its host after a load that fails, or as it ends an instance.
    if os.environ.get("TRITONBIND_PYTHON_BACKEND") != "subprocess":
        seen["failed load"] = reported("failed_load")
        seen["ready after an unload"] = reported("unloading")
    return seen


def main(repository):
    options = {"model_control_mode": "explicit", "startup_models": write_models(repository)}
    with tritonbind.Server(model_repository=repository, log_error=False, **options) as server:
        print(json.dumps(observe(server)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
