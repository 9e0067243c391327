import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnxruntime import InferenceSession
from tokenizers import Padding, Tokenizer, Truncation

import tritonbind

NAME = "Xenova/all-MiniLM-L6-v2"
session = InferenceSession(hf_hub_download(NAME, "onnx/model.onnx"))
settings = Tokenizer.from_pretrained(NAME)
settings.padding, settings.truncation = Padding(), Truncation(max_length=256)
tokenizer = settings.compile()


@tritonbind.model(max_batch_size=32, examples=[{"text": "Hello, world"}])
def embed(text: list[str]) -> list[NDArray[np.float32]]:
    """The meaning of a text, as 384 numbers of unit length."""
    rows = tokenizer.encode_batch(text)
    ids, mask = np.int64([row.ids for row in rows]), np.int64([row.attention_mask for row in rows])
    feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    total = session.run(None, feed)[0].sum(axis=1, where=mask[..., None] == 1)
    return list(total / np.linalg.norm(total, axis=1, keepdims=True))
