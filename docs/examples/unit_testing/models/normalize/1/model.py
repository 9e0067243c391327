import numpy
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests):
        return [self.respond(request) for request in requests]

    def respond(self, request):
        vector = pb_utils.get_input_tensor_by_name(request, "vector").as_numpy()
        length = numpy.linalg.norm(vector)
        if length == 0:
            error = pb_utils.TritonError("the vector is zero", pb_utils.TritonError.INVALID_ARG)
            return pb_utils.InferenceResponse(error=error)
        return pb_utils.InferenceResponse([pb_utils.Tensor("unit", vector / length)])
