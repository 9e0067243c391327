import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        # A model is not told of a sequence that times out, so a real one also expires its entries.
        self.totals = {}

    def execute(self, requests):
        return [self.respond(request) for request in requests]

    def respond(self, request):
        key, flags = request.correlation_id(), request.flags()
        if flags & pb_utils.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START:
            self.totals[key] = 0
        amount = pb_utils.get_input_tensor_by_name(request, "amount").as_numpy()
        total = self.totals[key] = self.totals[key] + amount
        if flags & pb_utils.TRITONSERVER_REQUEST_FLAG_SEQUENCE_END:
            del self.totals[key]
        return pb_utils.InferenceResponse([pb_utils.Tensor("total", total)])
