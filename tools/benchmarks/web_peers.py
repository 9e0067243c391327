"""A model's function behind FastAPI, LitServe or mosec, each as its manual advises.

They take and give the JSON of `generate`, in one process for the model and with no access log.
"""

import functools
import os
import sys

import numpy

from tools.benchmarks.models import MODELS, echo, function_of

PATH = "/predict"
_BATCH, _WAIT_MS = 32, 1


class Service:
    def __init__(self, name):
        self.function, self.output = function_of(name), MODELS[name].output
        self.sample = MODELS[name].inputs(MODELS[name].sample)

    def one(self, body):
        inputs = {name: numpy.array(body[name], each.dtype) for name, each in self.sample.items()}
        return {self.output: self.function(**inputs).tolist()}

    def batch(self, bodies):
        rows = {name: [row for body in bodies for row in body[name]] for name in self.sample}
        results, size = self.one(rows)[self.output], len(bodies[0][next(iter(self.sample))])
        return [{self.output: results[at : at + size]} for at in range(0, len(results), size)]


def _nested(array):
    element = {"f": float, "i": int, "O": str}[array.dtype.kind]
    return functools.reduce(lambda inner, _: list[inner], array.shape, element)


def run_fastapi(name, port, batches):
    import fastapi
    import pydantic
    import uvicorn

    service, app = Service(name), fastapi.FastAPI()
    result = {service.output: service.function(**service.sample)}
    Body, Answer = (
        pydantic.create_model(title, **{key: _nested(array) for key, array in arrays.items()})
        for title, arrays in (("Body", service.sample), ("Answer", result))
    )

    def on_a_thread(body: Body) -> Answer:
        return service.one(vars(body))

    async def on_the_loop(body: Body) -> Answer:
        return service.one(vars(body))

    # A thread costs more than a tiny model, but a real one must not block the loop.
    is_tiny = service.function is echo or name in ("onnx", "torch")
    app.post(PATH)(on_the_loop if is_tiny else on_a_thread)
    uvicorn.run(app, host="127.0.0.1", port=port, access_log=False, log_level="warning")


def run_litserve(name, port, batches):
    import litserve

    api = LitApi(_BATCH if batches else 1, _WAIT_MS / 1000 * batches, api_path=PATH)
    server = litserve.LitServer(api, accelerator="cpu", fast_queue=True)
    server.run("127.0.0.1", port, log_level="warning", generate_client_file=False)


def run_mosec(name, port, batches):
    import mosec

    os.environ.update(MOSEC_ADDRESS="127.0.0.1", MOSEC_PORT=str(port), MOSEC_LOG_LEVEL="error")
    server = mosec.Server()
    size = _BATCH if batches else 1
    server.append_worker(MosecWorker, max_batch_size=size, max_wait_time=_WAIT_MS, route=PATH)
    server.run()


def run_uvicorn(name, port, batches):
    """What any application on uvicorn pays: it only sends a small body back."""
    import uvicorn

    async def app(scope, receive, send):
        body, has_more = b"", True
        while has_more:
            message = await receive()
            body, has_more = body + message.get("body", b""), message.get("more_body")
        headers = [(b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    bare = dict.fromkeys(["access_log", "proxy_headers", "server_header", "date_header"], False)
    uvicorn.run(app, host="127.0.0.1", port=port, lifespan="off", log_level="warning", **bare)


def run_grpcio(name, port, batches):
    """What any gRPC service in Python pays: it only sends a message's tensor back."""
    import grpc
    import uvloop

    from tritonbind.config._protos import message_class

    Request, Response = map(message_class, ("ModelInferRequest", "ModelInferResponse"))

    async def infer(request, context):
        return Response(raw_output_contents=request.raw_input_contents)

    async def serve():
        server = grpc.aio.server(options=[("grpc.max_receive_message_length", -1)])
        method = grpc.unary_unary_rpc_method_handler(
            infer, Request.FromString, Response.SerializeToString
        )
        methods = {"ModelInfer": method}
        service = grpc.method_handlers_generic_handler("inference.GRPCInferenceService", methods)
        server.add_generic_rpc_handlers([service])
        server.add_insecure_port(f"127.0.0.1:{port}")
        await server.start()
        await server.wait_for_termination()

    uvloop.run(serve())


# Their workers are spawned, and find these classes by importing this module with our arguments.
if sys.argv[1:2] == ["litserve"]:
    from litserve import LitAPI

    class LitApi(LitAPI):
        def setup(self, device):
            self.service = Service(sys.argv[2])

        def predict(self, x):
            return self.service.batch(x) if isinstance(x, list) else self.service.one(x)


if sys.argv[1:2] == ["mosec"]:
    from mosec import Worker

    class MosecWorker(Worker):
        def __init__(self):
            super().__init__()
            self.service = Service(sys.argv[2])

        def forward(self, data):
            return self.service.batch(data) if isinstance(data, list) else self.service.one(data)


if __name__ == "__main__":
    run = globals()[f"run_{sys.argv[1]}"]
    run(sys.argv[2], int(sys.argv[3]), "batches" in sys.argv[4:])
