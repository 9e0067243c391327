"""MiniLM's encoder as a `model.py`, since NVIDIA's stack has no ONNX backend in any package."""

import numpy
import onnxruntime
import triton_python_backend_utils as pb_utils
from huggingface_hub import hf_hub_download

INPUTS = ["input_ids", "attention_mask", "token_type_ids"]


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config):
        for name in INPUTS:
            config.add_input({"name": name, "data_type": "TYPE_INT64", "dims": [-1]})
        config.add_output(
            {"name": "last_hidden_state", "data_type": "TYPE_FP32", "dims": [-1, 384]}
        )
        return config

    def initialize(self, args):
        path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        self.session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    def execute(self, requests):
        parts = {
            name: [pb_utils.get_input_tensor_by_name(each, name).as_numpy() for each in requests]
            for name in INPUTS
        }
        (states,) = self.session.run(None, {name: numpy.concatenate(parts[name]) for name in parts})
        ends = numpy.cumsum([len(rows) for rows in parts["input_ids"]])
        return [
            pb_utils.InferenceResponse([pb_utils.Tensor("last_hidden_state", rows)])
            for rows in numpy.split(states, ends[:-1])
        ]
