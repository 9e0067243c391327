"""Writes small ONNX models, from ONNX's own text format."""

import onnx.parser

from tests.support import write_model

ADD_ONE = (
    "(float[n, 2] x) => (float[n, 2] y) { one = Constant<value = float {1}>() y = Add(x, one) }"
)


def graph(text):
    """A model from `(inputs) => (outputs) { nodes }`."""
    header = '<ir_version: 9, opset_import: ["" : 18, "ai.onnx.ml" : 3]>'
    return onnx.parser.parse_model(f"{header} graph {text}")


def write_onnx(repository, name, model, config=None, *, file="model.onnx", version=1, **options):
    """`model` is text for `graph`, a ModelProto, or bytes. `config` may be left out."""
    path = repository / name / str(version) / file
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(model, bytes):
        path.write_bytes(model)
    else:
        onnx.save(graph(model) if isinstance(model, str) else model, path, **options)
    if config is not None:
        write_model(repository, name, config, versions=())
