"""A user's Python model. Type checkers must accept it."""

import json

import numpy
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config: pb_utils.ModelConfig) -> pb_utils.ModelConfig:
        config.add_input({"name": "x", "data_type": "TYPE_FP32", "dims": [-1]})
        config.set_max_batch_size(0)
        return config

    def initialize(self, args: dict[str, str]) -> None:
        output = pb_utils.get_output_config_by_name(json.loads(args["model_config"]), "y")
        self.dtype = pb_utils.triton_string_to_numpy(output["data_type"])
        pb_utils.Logger.log_info("ready")

    def execute(
        self, requests: list[pb_utils.InferenceRequest]
    ) -> list[pb_utils.InferenceResponse]:
        return [self.answer(request) for request in requests]

    def answer(self, request: pb_utils.InferenceRequest) -> pb_utils.InferenceResponse:
        x = pb_utils.get_input_tensor_by_name(request, "x")
        if x.as_numpy().size == 0 or pb_utils.get_input_tensor_by_name(request, "mask") is None:
            return pb_utils.InferenceResponse(error=pb_utils.TritonError("nothing to do"))
        call = pb_utils.InferenceRequest(model_name="m", requested_output_names=["y"], inputs=[x])
        response = call.exec()
        if response.has_error():
            raise pb_utils.TritonModelException(response.error().message())
        y = pb_utils.get_output_tensor_by_name(response, "y")
        values = numpy.asarray(y.as_numpy(), self.dtype)
        return pb_utils.InferenceResponse([pb_utils.Tensor("y", values)])
