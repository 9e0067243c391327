"""One request through `capi`, in a process of its own, for tests of how Triton is found."""

import json

from .scripts import run_script

# Arguments: repository, model and optionally a backend directory. Prints the answer to [1, 2, 3].
SCRIPT = """
import queue, sys
import numpy
from tritonbind import capi

repository, model, *backends = sys.argv[1:]
if not backends:
    from tests.support import backend_directory
    backends = [backend_directory()]

options = capi.ServerOptions()
options.set_model_repository_path(repository)
options.set_backend_directory(*backends)
options.set_gpu_metrics(False)
with capi.Server(options) as server:
    responses = queue.SimpleQueue()
    request = capi.InferenceRequest(server, model)
    request.add_input("INPUT0", capi.DataType.FP32, [3])
    request.append_input_data("INPUT0", numpy.array([1, 2, 3], numpy.float32))
    request.set_response_callback(None, None, lambda response, *_: responses.put(response))
    server.infer_async(request)
    response = responses.get(timeout=30)
    response.throw_if_response_error()
    print(numpy.from_dlpack(response.output(0)).tolist())
"""


def run_inference(repository, model, *backends, env=None):
    return json.loads(run_script(SCRIPT, repository, model, *backends, env=env).stdout)
