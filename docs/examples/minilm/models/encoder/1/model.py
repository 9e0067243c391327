import numpy
import onnxruntime
import triton_python_backend_utils as pb_utils
from huggingface_hub import hf_hub_download


class TritonPythonModel:
    def initialize(self, args):
        path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        self.session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    def execute(self, requests):
        tokens, masks = inputs_named("TOKENS", requests), inputs_named("MASK", requests)
        vectors = self.encode(numpy.concatenate(tokens), numpy.concatenate(masks))
        ends = numpy.cumsum([len(rows) for rows in tokens])
        return [
            pb_utils.InferenceResponse([pb_utils.Tensor("VECTOR", rows)])
            for rows in numpy.split(vectors, ends[:-1])
        ]

    def encode(self, tokens, mask):
        # Padding beyond the batch's longest text would only cost time.
        longest = mask.sum(axis=1).max()
        tokens, mask = tokens[:, :longest], mask[:, :longest]
        feed = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * tokens}
        (states,) = self.session.run(["last_hidden_state"], feed)
        pooled = (states * mask[..., None].astype(numpy.float32)).sum(axis=1)
        return pooled / numpy.linalg.norm(pooled, axis=1, keepdims=True)


def inputs_named(name, requests):
    return [pb_utils.get_input_tensor_by_name(request, name).as_numpy() for request in requests]
