"""Speaks with a Piper voice: a model.onnx from Hugging Face, served with no config.pbtxt.

Run `python speech.py hello.wav`. The voice takes phonemes, such as those of `espeak-ng --ipa`.
"""

import json
import sys
import tempfile
import wave
from pathlib import Path

from huggingface_hub import hf_hub_download

import tritonbind

REPOSITORY = "rhasspy/piper-voices"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PHONEMES = "həlˈoʊ wˈɜːld."  # noqa: RUF001


def speak(model, settings, phonemes, noise=1.0):
    """Samples from -1 to 1. With no `noise`, the voice is flat and always the same."""
    # The voice was trained with a start, an end, and a pause after each phoneme.
    symbols = ["^", "_", *(each for phoneme in phonemes for each in (phoneme, "_")), "$"]
    ids = [number for symbol in symbols for number in settings["phoneme_id_map"][symbol]]
    voice = settings["inference"]
    scales = [noise * voice["noise_scale"], voice["length_scale"], noise * voice["noise_w"]]
    inputs = {"input": [ids], "input_lengths": [len(ids)], "scales": scales}
    return model.infer(inputs=inputs).result().outputs["output"].as_numpy().ravel()


def main(path):
    settings = json.loads(Path(hf_hub_download(REPOSITORY, f"{VOICE}.json")).read_bytes())
    with tempfile.TemporaryDirectory() as models:
        Path(models, "voice/1").mkdir(parents=True)
        Path(models, "voice/1/model.onnx").symlink_to(hf_hub_download(REPOSITORY, VOICE))
        with tritonbind.Server(model_repository=models) as server:
            samples = speak(server.model("voice"), settings, PHONEMES)
    rate = settings["audio"]["sample_rate"]
    with wave.open(path, "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes((samples.clip(-1, 1) * 32767).astype("<i2").tobytes())
    print(f"{len(samples) / rate:.1f} s of speech in {path}")


if __name__ == "__main__":
    main(*sys.argv[1:] or ["hello.wav"])
