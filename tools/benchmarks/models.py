"""The table of models. Each has a plain function, which the peers serve and which checks answers.

Peers import this without tritonbind, and only the model at hand imports its library.
"""

import io
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy
from numpy.typing import NDArray

SMALL, LARGE_AS_TEXT, LARGE = 16, 4096, 1 << 20  # In floats.
FILES_VARIABLE = "BENCHMARK_FILES"
_MINILM = "Xenova/all-MiniLM-L6-v2"


def files():
    """The temporary folder of this run."""
    return Path(os.environ[FILES_VARIABLE])


def vector(floats):
    return {"INPUT0": numpy.random.default_rng(0).random(floats, numpy.float32)}


def table(floats):
    return {"input__0": vector(floats)["INPUT0"].reshape(-1, SMALL)}


def many_vectors(floats):
    return {f"INPUT{number}": row for number, row in enumerate(table(floats)["input__0"])}


def ids(floats):
    return {"input_ids": (1000 + 19000 * table(floats)["input__0"]).astype(numpy.int64)}


def tokens(floats):
    (rows,) = ids(floats).values()
    return {"input_ids": rows, "attention_mask": 0 * rows + 1, "token_type_ids": 0 * rows}


def texts(floats):
    text = "A request that waits in a queue can share a batch with others."
    return {"text": numpy.full(floats // SMALL, text, object)}


def strings(floats):
    return {"INPUT0": numpy.array([b"%020d" % number for number in range(floats)], object)}


def echo(INPUT0):
    return INPUT0


def echo_all(**inputs):
    return {name.replace("IN", "OUT"): array for name, array in inputs.items()}


def holding_the_gil(input__0):
    end = time.thread_time() + 0.002
    while time.thread_time() < end:
        pass
    return input__0


def tiny_onnx_file():
    import onnx.parser

    text = """<ir_version: 9, opset_import: ["" : 18]>
    tiny (float[n] INPUT0) => (float[n] OUTPUT0) { OUTPUT0 = Neg(INPUT0) }"""
    return onnx.parser.parse_model(text).SerializeToString()


def minilm_file(name="onnx/model.onnx"):
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(_MINILM, name)).read_bytes()


def run_onnx(path):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    return lambda **inputs: session.run(None, inputs)[0]


def torch_file(is_tiny):
    import torch

    module, file = torch.nn.Hardsigmoid(), io.BytesIO()
    if not is_tiny:  # MiniLM's shape, with random weights.
        layer = torch.nn.TransformerEncoderLayer(384, 12, 1536, batch_first=True)
        layers = torch.nn.TransformerEncoder(layer, 6, enable_nested_tensor=False)
        module = torch.nn.Sequential(torch.nn.Embedding(20000, 384), layers)
    torch.jit.save(torch.jit.script(module.eval()), file)
    return file.getvalue()


def run_torch(path):
    import torch

    module = torch.jit.load(path)

    def run(**inputs):
        with torch.inference_mode():
            return module(*map(torch.from_numpy, inputs.values())).numpy()

    return run


def _training_data():
    rows = table(2000 * SMALL)["input__0"]
    return rows, numpy.sin(3 * rows).sum(axis=1)


def trees_file():
    import xgboost

    booster = xgboost.train({"max_depth": 6}, xgboost.DMatrix(*_training_data()), 200)
    return bytes(booster.save_raw("json"))


def run_trees(path):
    import xgboost

    booster = xgboost.Booster({"nthread": 1}, model_file=path)  # The quickest for few rows.
    return lambda input__0: booster.inplace_predict(input__0).reshape(-1, 1)


def embedder(path):
    from tokenizers import Tokenizer

    settings = json.loads(minilm_file("tokenizer.json"))
    settings["padding"]["strategy"] = "BatchLongest"
    tokenizer, encoder = Tokenizer.from_str(json.dumps(settings)), run_onnx(path)
    # From tokenizers 1.0 only a compiled tokenizer encodes.
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer

    def embed(text):
        ids = numpy.array([each.ids for each in tokenizer.encode_batch(list(text))], numpy.int64)
        mask = (ids != 0).astype(numpy.int64)
        states = encoder(input_ids=ids, attention_mask=mask, token_type_ids=0 * ids)
        total = states.sum(axis=1, where=mask[..., None] == 1)
        return total / numpy.linalg.norm(total, axis=1, keepdims=True)

    return embed


def pipeline(path):
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    rows, scores = _training_data()
    fitted = make_pipeline(StandardScaler(), LogisticRegression()).fit(rows, scores > scores.mean())
    return lambda input__0: fitted.predict_proba(input__0)[:, 1]


def typed_functions(function):
    """By the name of the input. Each is for `@tritonbind.model`, and calls the plain function."""

    def of_vector(INPUT0: NDArray[numpy.float32]) -> NDArray[numpy.float32]:
        return function(INPUT0)

    def of_texts(text: list[str]) -> list[NDArray[numpy.float32]]:
        return list(function(text))

    def of_rows(input__0: list[list[float]]) -> list[float]:
        return function(numpy.array(input__0)).tolist()

    return {"INPUT0": of_vector, "text": of_texts, "input__0": of_rows}


class Model(NamedTuple):
    kind: str  # A backend's name, "ensemble", "function" or "typed".
    make_function: Callable = lambda path: echo
    inputs: Callable = vector  # From a number of floats.
    output: str = "OUTPUT0"
    file: tuple[str, Callable] | None = None  # Its name, and what gives its bytes.
    max_batch_size: int = 0
    responses: int = 1
    sample: int = SMALL  # The size of the request from which its tensors are declared.
    config: str = ""

    @property
    def is_added(self):
        return self.kind in ("function", "typed")


def path_of(name):
    file = MODELS[name].file
    return file and files() / f"{name}-{file[0]}"


def function_of(name):
    return MODELS[name].make_function(path_of(name))


def named(result, output):
    return result if isinstance(result, dict) else {output: result}


def _parameters(**values):
    form = 'parameters {{ key: "{}" value {{ string_value: "{}" }} }}'
    return "".join(form.format(*each) for each in values.items())


_BUSY = {"make_function": lambda path: holding_the_gil, "inputs": table}
_REGRESSION = _parameters(model_type="xgboost_json", is_classifier="false")
_TREES = {"file": ("xgboost.json", trees_file), "config": _REGRESSION}
_ONE_INSTANCE = "instance_group { kind: KIND_CPU count: 1 }"  # Two would halve the batches.
_MINILM_FILE = {"file": ("model.onnx", minilm_file), "max_batch_size": 32, "config": _ONE_INSTANCE}
MODELS = {
    "native": Model("fixture"),
    "function": Model("function"),
    "typed-function": Model("typed", output="output"),
    "worker": Model("python"),
    "in-process": Model("python", config=_parameters(python_backend="in_process")),
    "onnx": Model("onnxruntime", run_onnx, file=("model.onnx", tiny_onnx_file)),
    "torch": Model("pytorch", run_torch, file=("model.pt", lambda: torch_file(is_tiny=True))),
    "trees": Model("fil", run_trees, table, "output__0", **_TREES, max_batch_size=256),
    "ensemble": Model("ensemble"),
    "stream": Model("python", responses=16),
    "native-stream": Model("fixture", responses=2000, config=_parameters(responses=2000)),
    "long-stream": Model("fixture", responses=20_000, config=_parameters(responses=20_000)),
    "text": Model("fixture", inputs=strings),
    "minilm": Model("typed", embedder, texts, "output", **_MINILM_FILE),
    "scikit-learn": Model("typed", pipeline, table, "output", max_batch_size=256),
    "minilm-onnx": Model("onnxruntime", run_onnx, tokens, "last_hidden_state", **_MINILM_FILE),
    "transformer": Model(
        "pytorch",
        run_torch,
        ids,
        file=("model.pt", lambda: torch_file(is_tiny=False)),
        max_batch_size=32,
    ),
    "busy-function": Model("function", **_BUSY, max_batch_size=256),
    "busy": Model("python", **_BUSY),
    "busy-twice": Model("python", **_BUSY, config="instance_group { kind: KIND_CPU count: 2 }"),
    "100-tensors": Model("function", lambda path: echo_all, many_vectors, sample=100 * SMALL),
    "1000-tensors": Model("function", lambda path: echo_all, many_vectors, sample=1000 * SMALL),
}
