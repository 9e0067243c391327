import numpy
import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests):
        return [self.respond(request) for request in requests]

    def respond(self, request):
        logits = pb_utils.get_input_tensor_by_name(request, "logits").as_numpy()
        weights = numpy.exp(logits - logits.max())
        output = pb_utils.Tensor("probabilities", weights / weights.sum())
        return pb_utils.InferenceResponse([output])
