"""The MiniLM ensemble on both Python backends, against onnxruntime called directly."""

import json
from pathlib import Path

import numpy
import pytest

from tests.support import nvidia_backend_env, run_python, run_script
from tests.support.paths import ROOT

pytestmark = pytest.mark.integration

EXAMPLE = ROOT / "docs/examples/minilm"
TEXTS = ["", "Zürich, 東京 🙂", "word " * 400, *(f"I have {n} cats" + "!" * n for n in range(21))]
EMBED = """
import asyncio, json, sys
import numpy, tritonbind
from search import MODELS, download, embed

async def main(backend, texts, result):
    async with tritonbind.Server(model_repository=MODELS, python_backend=backend) as server:
        model, texts = server.model("embed"), json.loads(texts)
        rows = model.async_infer(inputs={"TEXT": [[text] for text in texts[:3]]})
        bad = model.async_infer(inputs={"TEXT": b"\\xff"}, raise_on_error=False)
        singles = await asyncio.gather(*(embed(model, text) for text in texts[3:]))
        numpy.save(result, numpy.vstack([(await rows).outputs["VECTOR"].as_numpy(), *singles]))
        assert "not UTF-8" in str((await bad).error)
        (statistics,) = server.model("encoder").statistics()["model_stats"]
        assert statistics["execution_count"] < len(singles), statistics

download()
asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture(scope="module")
def expected():
    """One text at a time, with no padding."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    name = "Xenova/all-MiniLM-L6-v2"
    settings = json.loads(Path(hf_hub_download(name, "tokenizer.json")).read_bytes())
    tokenizer = Tokenizer.from_str(json.dumps({**settings, "padding": None, "truncation": None}))
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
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


@pytest.mark.parametrize(
    "backend", ["in_process", pytest.param("subprocess", marks=pytest.mark.nvidia_python_backend)]
)
def test_batched_vectors_are_those_of_onnxruntime(backend, expected, tmp_path):
    env = nvidia_backend_env() if backend == "subprocess" else None
    result = tmp_path / "vectors.npy"
    run_script(EMBED, backend, json.dumps(TEXTS), result, cwd=EXAMPLE, env=env, timeout=120)
    numpy.testing.assert_allclose(numpy.load(result), expected, atol=1e-5)


def test_search_puts_the_recipe_first():
    lines = run_python(EXAMPLE / "search.py", timeout=300).stdout.splitlines()
    assert len(lines) == 3
    assert "pasta" in lines[0]
