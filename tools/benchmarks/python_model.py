"""The `model.py` that serves a model's function, on tritonbind's Python backend or NVIDIA's."""

import triton_python_backend_utils as pb_utils

from tools.benchmarks.models import MODELS, function_of


class TritonPythonModel:
    def initialize(self, args):
        self.model, self.function = MODELS[args["model_name"]], function_of(args["model_name"])
        (self.input,) = self.model.inputs(self.model.sample)

    def execute(self, requests):
        if self.model.responses == 1:
            return [self.respond(request) for request in requests]
        for request in requests:
            sender = request.get_response_sender()
            for _ in range(self.model.responses):
                sender.send(self.respond(request))
            sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)

    def respond(self, request):
        array = pb_utils.get_input_tensor_by_name(request, self.input).as_numpy()
        result = self.function(**{self.input: array})
        return pb_utils.InferenceResponse([pb_utils.Tensor(self.model.output, result)])
