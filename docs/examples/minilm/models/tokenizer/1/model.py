import json
import math
from pathlib import Path

import numpy
import triton_python_backend_utils as pb_utils
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

LONGEST = 256
# Triton batches only requests of one shape, so texts are padded to a multiple of this.
STEP = 16


class TritonPythonModel:
    def initialize(self, args):
        path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")
        settings = json.loads(Path(path).read_bytes())
        settings["truncation"]["max_length"] = LONGEST
        settings["padding"] = None
        tokenizer = Tokenizer.from_str(json.dumps(settings))
        # From tokenizers 1.0, which needs Python 3.11, only a compiled tokenizer encodes.
        self.tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer

    def execute(self, requests):
        return [self.respond(request) for request in requests]

    def respond(self, request):
        texts = pb_utils.get_input_tensor_by_name(request, "TEXT").as_numpy()
        try:
            rows = [self.tokenizer.encode(text.decode()).ids for text in texts.flat]
        except UnicodeDecodeError as error:
            # Raising would fail the other requests of the batch too.
            failure = pb_utils.TritonError(
                f"TEXT is not UTF-8: {error}", pb_utils.TritonError.INVALID_ARG
            )
            return pb_utils.InferenceResponse(error=failure)
        lengths = numpy.array([len(row) for row in rows])
        mask = numpy.arange(math.ceil(lengths.max() / STEP) * STEP) < lengths[:, None]
        tokens = numpy.zeros(mask.shape, numpy.int64)
        tokens[mask] = numpy.concatenate(rows)
        outputs = {"TOKENS": tokens, "MASK": mask.astype(numpy.int64), "TYPES": 0 * tokens}
        return pb_utils.InferenceResponse([pb_utils.Tensor(*each) for each in outputs.items()])
