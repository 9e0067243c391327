"""The MiniLM example, against onnxruntime called directly."""

import json
import sys
import urllib.request
from pathlib import Path

import numpy
import pytest

from tests.support.paths import ROOT
from tests.support.serving import own_program

pytestmark = [
    pytest.mark.integration,
    pytest.mark.skipif(sys.version_info < (3, 11), reason="tokenizers 1.0 needs CPython 3.11"),
]

EXAMPLE = ROOT / "docs/examples/minilm.py"
TEXTS = ["", "Zürich, 東京 🙂", "word " * 400, *(f"I have {n} cats" + "!" * n for n in range(37))]


@pytest.fixture(scope="module")
def expected():
    """One text at a time, with no padding."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    name = "Xenova/all-MiniLM-L6-v2"
    settings = json.loads(Path(hf_hub_download(name, "tokenizer.json")).read_bytes())
    tokenizer = Tokenizer.from_str(json.dumps({**settings, "padding": None, "truncation": None}))
    tokenizer = tokenizer.compile()
    session = onnxruntime.InferenceSession(
        hf_hub_download(name, "onnx/model.onnx"), providers=["CPUExecutionProvider"]
    )
    vectors = []
    for text in TEXTS:
        *words, separator = tokenizer.encode(text).ids
        ids = numpy.int64([[*words[:255], separator]])
        ones = numpy.ones_like(ids)
        feed = {"input_ids": ids, "attention_mask": ones, "token_type_ids": 0 * ones}
        mean = session.run(None, feed)[0][0].mean(axis=0)
        vectors.append(mean / numpy.linalg.norm(mean))
    return numpy.stack(vectors)


def test_batched_vectors_are_those_of_onnxruntime(expected):
    assert len(EXAMPLE.read_text().splitlines()) < 25
    with own_program(EXAMPLE, "--allow-grpc=false") as program:
        address = f"http://127.0.0.1:{program.http_port}"
        bodies = json.dumps([{"text": text} for text in TEXTS]).encode()
        with urllib.request.urlopen(f"{address}/api/embed", bodies, 120) as reply:
            vectors = [answer["output"] for answer in json.load(reply)]
        with urllib.request.urlopen(f"{address}/v2/models/embed/stats") as reply:
            assert json.load(reply)["model_stats"][0]["execution_count"] < len(TEXTS)
    numpy.testing.assert_allclose(vectors, expected, atol=1e-5)
