"""A Piper voice with no configuration, against onnxruntime called directly."""

import json
import runpy
import wave
from pathlib import Path

import numpy
import onnxruntime
import pytest

import tritonbind
from tests.support import run_python
from tests.support.paths import ROOT

pytestmark = pytest.mark.integration

EXAMPLE = ROOT / "docs/examples/speech.py"


def test_it_writes_a_sound(tmp_path):
    run_python(EXAMPLE, cwd=tmp_path, timeout=300)
    with wave.open(str(tmp_path / "hello.wav")) as file:
        samples = numpy.frombuffer(file.readframes(file.getnframes()), "<i2")
        assert 0.4 < len(samples) / file.getframerate() < 4
    assert samples.max() > 3000


def test_the_samples_are_those_of_onnxruntime(tmp_path):
    example = runpy.run_path(str(EXAMPLE))
    voice, settings = (
        example["hf_hub_download"](example["REPOSITORY"], example["VOICE"] + suffix)
        for suffix in ("", ".json")
    )
    settings = json.loads(Path(settings).read_bytes())
    (tmp_path / "voice/1").mkdir(parents=True)
    (tmp_path / "voice/1/model.onnx").symlink_to(voice)
    with tritonbind.Server(model_repository=tmp_path) as server:
        samples = example["speak"](server.model("voice"), settings, "hi", noise=0)
    ids = numpy.int64([[settings["phoneme_id_map"][each][0] for each in "^_h_i_$"]])
    feed = {"input": ids, "input_lengths": numpy.int64([7]), "scales": numpy.float32([0, 1, 0])}
    (expected,) = onnxruntime.InferenceSession(voice).run(None, feed)
    numpy.testing.assert_allclose(samples, expected.ravel(), atol=1e-4)
