#!/usr/bin/env python3
"""Runs NVIDIA's OpenAI frontend, unmodified, on tritonbind and calls it with the `openai` client.

Everything stays on 127.0.0.1. It serves the frontend's own test models, `mock_llm` and
`identity_py`, and one of ours that streams its prompt back word by word.
"""

import argparse
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import openai
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

HOST = "127.0.0.1"
PROMPT = "héllo from Triton"
MODEL = """
import numpy
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            text, stream = (
                pb_utils.get_input_tensor_by_name(request, name).as_numpy().item()
                for name in ("text_input", "stream")
            )
            sender = request.get_response_sender()
            pieces = [word + b" " for word in text.split()] if stream else [text]
            for number, piece in enumerate(pieces, 1):
                output = pb_utils.Tensor("text_output", numpy.array([piece], object))
                flags = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL * (number == len(pieces))
                sender.send(pb_utils.InferenceResponse([output]), flags)
"""
# What the frontend sends to a TensorRT-LLM model.
INPUTS = {
    "STRING": "text_input",
    "BOOL": "stream return_num_input_tokens return_num_output_tokens",
    "INT32": "max_tokens",
    "FP32": "top_p frequency_penalty presence_penalty temperature",
}


def input_declarations(without: tuple[str, ...] = ()) -> str:
    return "".join(
        f'\ninput {{ name: "{name}" data_type: TYPE_{data_type} dims: [1, 1] optional: true }}'
        for data_type, names in INPUTS.items()
        for name in names.split()
        if name not in without
    )


def write_models(test_models: Path, folder: Path) -> None:
    shutil.copytree(test_models, folder)
    # As shipped, mock_llm does not declare most of what the frontend sends.
    shutil.copytree(folder / "mock_llm", folder / "mock_llm_as_shipped")
    with open(folder / "mock_llm/config.pbtxt", "a") as config:
        config.write(input_declarations(without=("text_input", "stream")))
    (folder / "echo/1").mkdir(parents=True)
    (folder / "echo/1/model.py").write_text(MODEL)
    (folder / "echo/config.pbtxt").write_text(
        'backend: "python" model_transaction_policy { decoupled: true }\n'
        'output { name: "text_output" data_type: TYPE_STRING dims: [1] }' + input_declarations()
    )


def write_tokenizer(folder: Path) -> None:
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.WordLevel({"?": 0}, "?")))
    tokenizer.chat_template = "{{ messages[-1].content }}"
    tokenizer.save_pretrained(folder)


def wait_for(port: int, frontend: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + 120
    while frontend.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex((HOST, port)) == 0:
                return
        time.sleep(0.2)
    sys.exit("the frontend did not start")


def check_generation(client: openai.OpenAI, model: str, pieces: list[str]) -> None:
    complete = client.completions.create
    assert complete(model=model, prompt=PROMPT).choices[0].text == PROMPT
    texts = [c.choices[0].text for c in complete(model=model, prompt=PROMPT, stream=True)]
    assert list(filter(None, texts)) == pieces

    chat, messages = client.chat.completions.create, [{"role": "user", "content": PROMPT}]
    assert chat(model=model, messages=messages).choices[0].message.content == PROMPT
    deltas = [c.choices[0].delta.content for c in chat(model=model, messages=messages, stream=True)]
    assert list(filter(None, deltas)) == pieces


def check(url: str) -> None:
    http = httpx.Client(trust_env=False)
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", http_client=http, max_retries=0)

    def listed() -> set[str]:
        return {model.id for model in client.models.list()}

    assert listed() == {"echo", "identity_py", "mock_llm", "mock_llm_as_shipped"}
    check_generation(client, "mock_llm", [PROMPT])
    check_generation(client, "echo", [f"{word} " for word in PROMPT.split()])
    refusal = http.post(
        f"{url}/v1/completions", json={"model": "mock_llm_as_shipped", "prompt": PROMPT}
    )
    assert refusal.is_error and "input" in refusal.text
    print(f"mock_llm as shipped: {refusal.status_code} {refusal.text}")

    for action, is_listed in [("unload", False), ("load", True)]:
        http.post(f"{url}/v1/models/identity_py/{action}").raise_for_status()
        assert ("identity_py" in listed()) == is_listed

    assert http.get(f"{url}/health/ready").status_code == 200
    assert 'nv_inference_request_success{model="mock_llm"' in http.get(f"{url}/metrics").text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a clone of triton-inference-server/server")
    source = parser.parse_args().checkout / "python/openai"
    program = source / "openai_frontend/main.py"
    with socket.create_server((HOST, 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        write_models(source / "tests/test_models", Path(folder, "models"))
        write_tokenizer(Path(folder, "tokenizer"))
        command = [sys.executable, "-m", "tritonbind", "run", str(program)]
        command += ["--host", HOST, "--openai-port", str(port)]
        command += ["--model-control-mode", "explicit", "--load-model", "*"]
        command += ["--model-repository", f"{folder}/models", "--tokenizer", f"{folder}/tokenizer"]
        frontend = subprocess.Popen(command, env={**os.environ, "HF_HUB_OFFLINE": "1"})
        try:
            wait_for(port, frontend)
            check(f"http://{HOST}:{port}")
            frontend.send_signal(signal.SIGTERM)
            assert frontend.wait(30) == 0
        finally:
            frontend.kill()
    print("Completions, chat, streaming, loading, health, metrics and shutdown all passed.")


if __name__ == "__main__":
    main()
