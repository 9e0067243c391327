"""`add_one`, whose responses also name its process."""

import os

import add_one
import triton_python_backend_utils as pb_utils


class TritonPythonModel(add_one.TritonPythonModel):
    def execute(self, requests):
        return [
            pb_utils.InferenceResponse(each.output_tensors(), parameters={"pid": os.getpid()})
            for each in super().execute(requests)
        ]
