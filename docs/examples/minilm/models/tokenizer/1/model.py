import json
from pathlib import Path

import numpy
import triton_python_backend_utils as pb_utils
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

LENGTH = 256


class TritonPythonModel:
    def initialize(self, args):
        path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")
        settings = json.loads(Path(path).read_bytes())
        settings["truncation"]["max_length"] = LENGTH
        settings["padding"]["strategy"] = {"Fixed": LENGTH}
        tokenizer = Tokenizer.from_str(json.dumps(settings))
        # From tokenizers 1.0, which needs Python 3.11, only a compiled tokenizer encodes.
        self.tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer

    def execute(self, requests):
        return [self.respond(request) for request in requests]

    def respond(self, request):
        texts = pb_utils.get_input_tensor_by_name(request, "TEXT").as_numpy()
        try:
            rows = [self.tokenizer.encode(text.decode()) for text in texts.flat]
        except UnicodeDecodeError as error:
            # Raising would fail the other requests of the batch too.
            failure = pb_utils.TritonError(
                f"TEXT is not UTF-8: {error}", pb_utils.TritonError.INVALID_ARG
            )
            return pb_utils.InferenceResponse(error=failure)
        tokens = numpy.array([row.ids for row in rows], numpy.int64)
        mask = numpy.array([row.attention_mask for row in rows], numpy.int64)
        return pb_utils.InferenceResponse(
            [pb_utils.Tensor("TOKENS", tokens), pb_utils.Tensor("MASK", mask)]
        )
