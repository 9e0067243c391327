"""Writes small Python models: `IN` and `OUT`, FP32 of shape [-1]."""

import textwrap

import pytest

from tests.support import write_model

DECOUPLED = {"model_transaction_policy": {"decoupled": True}}

on_both_backends = pytest.mark.parametrize("python_backend", ["in_process", "worker"])

_PRELUDE = """
import asyncio, os, sys, threading, time
import numpy as np
import triton_python_backend_utils as pb_utils
shared = sys.modules.get("shared")
FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL

def given(request):
    return pb_utils.get_input_tensor_by_name(request, "IN").as_numpy()

def out(*values, **options):
    tensor = pb_utils.Tensor("OUT", np.array(values, np.float32))
    return pb_utils.InferenceResponse([tensor], **options)

def call(model, **options):
    inputs = [pb_utils.Tensor("INPUT0", np.ones(1, np.float32))]
    return pb_utils.InferenceRequest(
        model_name=model, inputs=inputs, requested_output_names=["OUTPUT0"], **options
    )
"""


def vector(name):
    return {"name": name, "data_type": "TYPE_FP32", "dims": [-1]}


def settings(**values):
    """The `parameters` of a configuration."""
    return {key: {"string_value": str(value)} for key, value in values.items()}


def model_source(body, top=""):
    indented = textwrap.indent(textwrap.dedent(body), "    ")
    return f"{_PRELUDE}\n{top}\nclass TritonPythonModel:\n{indented}\n"


def write_python_model(repository, name, body, config=None, *, top="", files=None, versions=(1,)):
    """`body` is that of the class, and `top` comes before it."""
    sources = {f"{version}/model.py": model_source(body, top) for version in versions}
    defaults = {"backend": "python", "input": [vector("IN")], "output": [vector("OUT")]}
    return write_model(
        repository, name, defaults | (config or {}), sources | (files or {}), versions
    )


def ask(model, *values, **options):
    """The values of `OUT` in the one response."""
    response = model.infer(inputs={"IN": list(values or [0])}, **options).result(timeout=20)
    return response.outputs["OUT"].as_numpy().tolist()


def all_responses(model, *values, **options):
    """Every response, as its error or its values."""
    responses = model.infer(inputs={"IN": list(values or [0])}, raise_on_error=False, **options)
    return [
        response.error or [tensor.as_numpy().tolist() for tensor in response.outputs.values()]
        for response in responses
    ]
