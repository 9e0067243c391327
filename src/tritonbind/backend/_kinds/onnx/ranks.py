"""Reads from a model's file what ONNX Runtime does not tell: a scalar from an unknown rank."""

import mmap
from collections.abc import Iterator
from pathlib import Path

from ....config._wire import fields

# Field numbers of onnx.proto.
_GRAPH, _INPUT, _OUTPUT = 7, 11, 12
_NAME, _TYPE, _TENSOR_TYPE, _SHAPE = 1, 2, 1, 2


def without_rank(file: Path) -> set[str]:
    """The inputs and outputs that are tensors with no declared shape.

    A protobuf library would copy all the weights in order to tell this.
    """
    with open(file, "rb") as opened, mmap.mmap(opened.fileno(), 0, prot=mmap.PROT_READ) as data:
        if data[4:8] == b"ORTM":  # ONNX Runtime's own format.
            return set()
        return {
            data[name.start : name.stop].decode()
            for graph in _fields(data, range(len(data)), _GRAPH)
            for port in _fields(data, graph, _INPUT, _OUTPUT)
            for kind in _fields(data, port, _TYPE)
            for tensor in _fields(data, kind, _TENSOR_TYPE)
            if not list(_fields(data, tensor, _SHAPE))
            for name in _fields(data, port, _NAME)
        }


def _fields(data: mmap.mmap, message: range, *numbers: int) -> Iterator[range]:
    """Where the strings and messages with these field numbers lie."""
    return (at for number, at in fields(data, message) if number in numbers and at is not None)
