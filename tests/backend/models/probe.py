"""Runs the function that the request's `case` parameter names, on either Python backend."""

import asyncio
import gc
import json
import os
import threading
import time

import numpy as np
import triton_python_backend_utils as pb_utils

FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL
seen = []
kept = []


def report(value):
    text = np.array([json.dumps(value)], dtype=object)
    return pb_utils.InferenceResponse([pb_utils.Tensor("REPORT", text)])


def values(*numbers):
    return pb_utils.InferenceResponse([pb_utils.Tensor("OUT", np.array(numbers, np.float32))])


def outcome(function):
    try:
        function()
    except Exception as error:
        return type(error).__name__
    return "ok"


def call(model, *numbers, **options):
    inputs = [pb_utils.Tensor("IN", np.array(numbers, np.float32))]
    return pb_utils.InferenceRequest(
        model_name=model, inputs=inputs, requested_output_names=["OUT"], **options
    )


def read(response):
    if response.has_error():
        return "error"
    tensor = pb_utils.get_output_tensor_by_name(response, "OUT")
    return None if tensor is None else tensor.as_numpy().tolist()


def tensor_of(request, name="IN"):
    return pb_utils.get_input_tensor_by_name(request, name)


class Cases:
    def initialize(self, args):
        self.args = args
        self.exec_in_initialize = outcome(call("double", 1).exec)

    def arguments(self, request):
        args = dict(self.args)
        config = json.loads(args.pop("model_config"))
        folder = args.pop("model_repository")
        return report(
            {
                "args": args,
                "config": config,
                "folder": os.path.basename(folder),
                "version_folder": os.path.relpath(pb_utils.get_model_dir(), folder),
                "exec_in_initialize": self.exec_in_initialize,
            }
        )

    def fields(self, request):
        return report(
            {
                "id": request.request_id(),
                "correlation_id": request.correlation_id(),
                "flags": request.flags(),
                "timeout": request.timeout(),
                "parameters": json.loads(request.parameters()),
                "outputs": sorted(request.requested_output_names()),
                "context": request.trace().get_context(),
                "cancelled": request.is_cancelled(),
            }
        )

    def tensors(self, request):
        return report(
            {
                tensor.name(): [
                    tensor.shape(),
                    tensor.is_cpu(),
                    str(tensor.as_numpy().dtype),
                    repr(tensor.as_numpy().tolist()),
                ]
                for tensor in request.inputs()
            }
        )

    def double(self, request):
        array = tensor_of(request).as_numpy()
        array *= 2
        return pb_utils.InferenceResponse([pb_utils.Tensor("OUT", array)])

    def strided(self, request):
        array = tensor_of(request).as_numpy()
        return pb_utils.InferenceResponse([pb_utils.Tensor("OUT", array[::-2])])

    def dlpack(self, request):
        tensor = pb_utils.Tensor.from_dlpack("OUT", tensor_of(request).to_dlpack())
        return pb_utils.InferenceResponse([pb_utils.Tensor("OUT", np.from_dlpack(tensor) + 1)])

    def texts(self, request):
        kind = json.loads(request.parameters())["kind"]
        array = {
            "object": np.array(["é", b"\0\xff", 7, ""], dtype=object),
            "fixed": np.array([b"ab", b"c"]),
            "empty": np.array([], dtype=object),
        }[kind]
        return pb_utils.InferenceResponse([pb_utils.Tensor("REPORT", array)])

    def both_outputs(self, request):
        return pb_utils.InferenceResponse(report(1).output_tensors() + values(1).output_tensors())

    def error(self, request):
        code = getattr(pb_utils.TritonError, json.loads(request.parameters())["code"])
        return pb_utils.InferenceResponse(error=pb_utils.TritonError("no: é", code))

    def exception(self, request):
        raise pb_utils.TritonModelException("on purpose")

    def not_a_response(self, request):
        return 7

    def own_sender(self, request):
        sender = request.get_response_sender()
        seen[:] = [outcome(lambda: sender.send(flags=FINAL))]
        sender.send(report(seen), FINAL)

    def misuse(self, request):
        array = np.zeros(1)
        text = pb_utils.Tensor("a", np.array(["x"], dtype=object))
        make = pb_utils.InferenceRequest
        attempts = {
            "empty tensor name": lambda: pb_utils.Tensor("", array),
            "empty dlpack name": lambda: pb_utils.Tensor.from_dlpack("", array),
            "text to dlpack": text.to_dlpack,
            "None input": lambda: make(model_name="m", inputs=[None], requested_output_names=[]),
            "empty output": lambda: make(model_name="m", inputs=[], requested_output_names=[""]),
            "no model": lambda: make(inputs=[], requested_output_names=[]),
            "float id": lambda: call("m", correlation_id=1.5),
            "None output": lambda: pb_utils.InferenceResponse([None]),
            "error as text": lambda: pb_utils.InferenceResponse(error="text"),
            "sender of a call": lambda: call("m").get_response_sender().send(values(1), FINAL),
        }
        return report({name: outcome(attempt) for name, attempt in attempts.items()})

    def helpers(self, request):
        texts = np.array([["é", b"\0"], [3, ""]], dtype=object)
        encoded = pb_utils.serialize_byte_tensor(texts)
        config = json.loads(self.args["model_config"])
        kinds = pb_utils.TRITON_STRING_TO_NUMPY
        return report(
            {
                "encoded": encoded.hex(),
                "decoded": repr(pb_utils.deserialize_bytes_tensor(encoded).tolist()),
                "nothing": repr(pb_utils.serialize_byte_tensor(np.array([], dtype=object))),
                "numbers": pb_utils.serialize_byte_tensor(np.zeros(1)),
                "kinds": {name: repr(pb_utils.triton_string_to_numpy(name)) for name in kinds},
                "to_numpy": [repr(pb_utils.triton_to_numpy_type(n)) for n in range(16)],
                "to_triton": [
                    pb_utils.numpy_to_triton_type(kind) for kind in map(np.dtype, "?BHILbhilefdOSF")
                ],
                "input": pb_utils.get_input_config_by_name(config, "IN")["dims"],
                "output": pb_utils.get_output_config_by_name(config, "none"),
                "tensor": tensor_of(request, "none"),
                "decoupled": pb_utils.using_decoupled_model_transaction_policy(config),
                "constants": {
                    name: int(getattr(pb_utils, name))
                    for name in dir(pb_utils)
                    if name.startswith("TRITONSERVER_RE")
                },
            }
        )

    def config_conflicts(self, request):
        def attempt(method, *arguments):
            config = pb_utils.ModelConfig(self.args["model_config"])
            config.as_dict().update(max_batch_size=4, sequence_batching={})
            config.as_dict()["model_transaction_policy"] = {"decoupled": False}
            return outcome(lambda: getattr(config, method)(*arguments))

        same = {"name": "IN", "data_type": "TYPE_FP32", "dims": [-1]}
        return report(
            [
                attempt("set_max_batch_size", 8),
                attempt("set_max_batch_size", 2),
                attempt("set_dynamic_batching"),
                attempt("add_input", same),
                attempt("add_input", {**same, "dims": [3]}),
                attempt("add_input", {**same, "data_type": "TYPE_INT8"}),
                attempt("add_input", {**same, "optional": False}),
                attempt("add_input", {**same, "colour": 1}),
                attempt("add_input", {"name": "NEW", "dims": [1]}),
                attempt("add_output", {**same, "name": "OUT"}),
                attempt("add_output", {**same, "name": "OUT", "dims": [3]}),
                attempt("add_output", {**same, "optional": True}),
                attempt("set_model_transaction_policy", {"decoupled": False}),
                attempt("set_model_transaction_policy", {"decoupled": True}),
                attempt("set_model_transaction_policy", {"other": True}),
            ]
        )

    def metrics(self, request):
        Family = pb_utils.MetricFamily
        counters = Family(name="probe_count", description="d", kind=Family.COUNTER)
        gauges = Family(name="probe_level", description="d", kind=Family.GAUGE)
        histograms = Family(name="probe_size", description="d", kind=Family.HISTOGRAM)
        counter, gauge = counters.Metric(labels={"a": "b"}), gauges.Metric()
        histogram = histograms.Metric(labels={}, buckets=[1, 10])
        kept.extend([counter, gauge, histogram, counters, gauges, histograms])
        counter.increment(2)
        gauge.set(5)
        gauge.increment(-1)
        histogram.observe(3)
        return report([counter.value(), gauge.value()])

    def calls(self, request):
        wrong = pb_utils.InferenceRequest(model_name="double", inputs=[], requested_output_names=[])
        memory = pb_utils.PreferredMemory(pb_utils.TRITONSERVER_MEMORY_CPU)
        on_thread = []
        thread = threading.Thread(target=lambda: on_thread.append(read(call("double", 4).exec())))
        thread.start()
        thread.join()
        return report(
            {
                "plain": read(call("double", 1, 2).exec()),
                "name as bytes": read(call(b"double", 5, request_id=b"id").exec()),
                "preferred": read(call("double", 3, preferred_memory=memory).exec()),
                "thread": on_thread,
                "missing": read(call("missing", 1).exec()),
                "wrong inputs": read(wrong.exec()),
                "plain on decoupled": read(call("count", 1).exec()),
                "decoupled on plain": [read(r) for r in call("double", 1).exec(decoupled=True)],
                "decoupled missing": [read(r) for r in call("missing", 1).exec(decoupled=True)],
            }
        )

    def iterator(self, request):
        responses = call("count", 3).exec(decoupled=True)
        first = read(next(responses))
        rest = [read(response) for response in responses]
        ended = outcome(lambda: next(responses))
        replay = [read(response) for response in responses]
        half_read = call("count", 3).exec(decoupled=True)
        next(half_read)
        del half_read
        gc.collect()
        return report([first, rest, ended, replay])

    def loading(self, request):
        states = [pb_utils.is_model_ready("spare")]
        pb_utils.load_model("spare")
        states += [pb_utils.is_model_ready("spare"), pb_utils.is_model_ready("spare", "2")]
        return report(states)

    def failed_load(self, request):
        return report(outcome(lambda: pb_utils.load_model("none")))

    def unloading(self, request):
        pb_utils.unload_model("spare")
        return report(pb_utils.is_model_ready("spare"))

    async def async_calls(self, request):
        responses = await asyncio.gather(*(call("double", n).async_exec() for n in range(3)))
        stream = await call("count", 2).async_exec(decoupled=True)
        return report([[read(r) for r in responses], [read(r) for r in stream]])

    def count(self, request):
        def send(sender, length):
            for index in range(length):
                sender.send(values(index))
            sender.send(flags=FINAL)

        length = int(tensor_of(request).as_numpy()[0])
        threading.Thread(target=send, args=(request.get_response_sender(), length)).start()

    async def async_count(self, request):
        await asyncio.sleep(0.01)
        request.get_response_sender().send(values(1), FINAL)

    def sender_misuse(self, request):
        sender = request.get_response_sender()
        seen[:] = [outcome(sender.send), outcome(lambda: sender.send(values(1), 2))]
        sender.send(values(1), FINAL)
        seen.append(outcome(lambda: sender.send(values(2))))
        seen.append(outcome(lambda: sender.send(flags=FINAL)))

    def what_was_seen(self, request):
        request.get_response_sender().send(report(seen), FINAL)

    def error_then_more(self, request):
        sender = request.get_response_sender()
        sender.send(pb_utils.InferenceResponse(error=pb_utils.TritonError("first")))
        sender.send(values(1), FINAL)

    def until_cancelled(self, request):
        sender = request.get_response_sender()
        sender.send(values(0))
        while not (sender.is_cancelled() and request.is_cancelled()):
            time.sleep(0.005)
        error = pb_utils.TritonError("stopped", pb_utils.TritonError.CANCELLED)
        sender.send(pb_utils.InferenceResponse(error=error), FINAL)

    def iterative(self, request):
        seen.append(request.flags())
        is_last = len(seen) == 3
        if not is_last:
            request.set_release_flags(pb_utils.TRITONSERVER_REQUEST_RELEASE_RESCHEDULE)
        request.get_response_sender().send(values(*seen), FINAL if is_last else 0)


class TritonPythonModel(Cases):
    @staticmethod
    def auto_complete_config(config):
        if not config.as_dict()["input"]:
            config.add_input({"name": "IN", "data_type": "TYPE_FP32", "dims": [-1]})
            config.add_output({"name": "REPORT", "data_type": "TYPE_STRING", "dims": [1]})
            config.set_max_batch_size(4)
            config.set_dynamic_batching()
        return config

    def execute(self, requests):
        (request,) = requests
        case = json.loads(request.parameters()).get("case", self.args["model_name"])
        result = getattr(self, case)(request)
        if asyncio.iscoroutine(result):
            return self.finish(result)
        return None if result is None else [result]

    async def finish(self, coroutine):
        result = await coroutine
        return None if result is None else [result]
