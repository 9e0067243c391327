"""The inputs and outputs of an ONNX graph, in the terms of a model configuration."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..arrays.graph import Graph, Port
from .ranks import without_rank

_CONFIG_TYPES = {
    "bool": "TYPE_BOOL",
    "string": "TYPE_STRING",
    "bfloat16": "TYPE_BF16",
    "float16": "TYPE_FP16",
    "float": "TYPE_FP32",
    "double": "TYPE_FP64",
    **{f"int{bits}": f"TYPE_INT{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"TYPE_UINT{bits}" for bits in (8, 16, 32, 64)},
}
_TENSOR = re.compile(r"(?:optional\()?tensor\((\w+)\)\)?")


def read_graph(session: Any, file: Path) -> Graph:
    """What an `onnxruntime.InferenceSession` takes and gives."""
    inputs, outputs = session.get_inputs(), session.get_outputs()
    has_scalars = not all(node.shape for node in (*inputs, *outputs))
    unranked = without_rank(file) if has_scalars else set()
    initializers = session.get_overridable_initializers()
    return Graph(*(_ports(nodes, unranked) for nodes in (inputs, outputs, initializers)))


def _ports(nodes: Iterable[Any], unranked: set[str]) -> dict[str, Port]:
    """In the order of their names, as NVIDIA's backend lists them."""
    return {
        node.name: Port(
            node.type,
            _data_type(node.type),
            [extent if isinstance(extent, int) else -1 for extent in node.shape],
            has_rank=bool(node.shape) or node.name not in unranked,
            is_optional=node.type.startswith("optional"),
        )
        for node in sorted(nodes, key=lambda node: node.name)
    }


def _data_type(onnx_type: str) -> str | None:
    match = _TENSOR.fullmatch(onnx_type)
    return _CONFIG_TYPES.get(match[1]) if match else None
