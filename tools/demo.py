"""Starts Triton in this process, and asks a model of tools/demo_models for one answer."""

import queue
from pathlib import Path

import numpy

from tritonbind import capi

options = capi.ServerOptions()
options.set_model_repository_path(Path(__file__).with_name("demo_models"))
options.set_log_info(False)
options.set_gpu_metrics(False)
options.set_pinned_memory_pool_byte_size(0)

logits = numpy.log(numpy.array([1, 2, 5], numpy.float32))
with capi.Server(options) as server:
    print("Triton is ready, with C API {}.{}".format(*capi.api_version()))
    responses = queue.SimpleQueue()
    request = capi.InferenceRequest(server, "softmax")
    request.add_input("logits", capi.DataType.FP32, logits.shape)
    request.append_input_data("logits", logits)
    request.set_response_callback(None, None, lambda response, *_: responses.put(response))
    server.infer_async(request)
    response = responses.get()
    response.throw_if_response_error()
    probabilities = numpy.from_dlpack(response.output(0))

print(f"softmax(log([1, 2, 5])) = {probabilities}")
numpy.testing.assert_allclose(probabilities, [1 / 8, 2 / 8, 5 / 8], rtol=1e-5)
