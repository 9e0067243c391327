"""The inputs and outputs of an ONNX graph, in the terms of a model configuration."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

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


@dataclasses.dataclass(frozen=True)
class Port:
    """One input or output."""

    onnx_type: str
    """Such as `tensor(float)` or `seq(map(int64,tensor(float)))`."""
    dims: list[int]
    """-1 is any extent. A scalar has none, and nor has a tensor of unknown rank."""
    has_rank: bool
    is_optional: bool

    @property
    def is_scalar(self) -> bool:
        return self.has_rank and not self.dims

    @property
    def data_type(self) -> str | None:
        """Such as `TYPE_FP32`, or None if Triton cannot carry it."""
        match = _TENSOR.fullmatch(self.onnx_type)
        return _CONFIG_TYPES.get(match[1]) if match else None


class Graph:
    """What an `onnxruntime.InferenceSession` takes and gives."""

    def __init__(self, session: Any, file: Path) -> None:
        inputs, outputs = session.get_inputs(), session.get_outputs()
        has_scalars = not all(node.shape for node in (*inputs, *outputs))
        unranked = without_rank(file) if has_scalars else set()
        self.inputs = _ports(inputs, unranked)
        self.outputs = _ports(outputs, unranked)
        # Weights that a request may replace. A configuration has them only if its author wants.
        self.initializers = _ports(session.get_overridable_initializers(), unranked)


def _ports(nodes: Iterable[Any], unranked: set[str]) -> dict[str, Port]:
    """In the order of their names, as NVIDIA's backend lists them."""
    return {
        node.name: Port(
            node.type,
            [extent if isinstance(extent, int) else -1 for extent in node.shape],
            bool(node.shape) or node.name not in unranked,
            node.type.startswith("optional"),
        )
        for node in sorted(nodes, key=lambda node: node.name)
    }
