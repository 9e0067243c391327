"""The responses of `tritonbind infer`: printed, or saved."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import numpy
from numpy.typing import NDArray

from .. import DataType, InferenceResponse, Tensor
from .._tensor.json import dumps, to_element, to_lists, to_text
from . import CommandError
from ._embedded import FORMAT_VERSION

_UNSAFE_IN_FILE_NAME = re.compile(r"^[.-]|[%/\\\x00-\x1f]")
# Triton adds these to an ensemble's response, even outside a sequence.
_NO_SEQUENCE = {"sequence_id": 0, "sequence_start": False, "sequence_end": False}


class Folder:
    """Saves each output in a file of its own, and never replaces a file."""

    def __init__(self, path: Path, outputs: Iterable[str], numbered: bool) -> None:
        self._path = path
        self._numbered = numbered
        path.mkdir(parents=True, exist_ok=True)
        # Found now, a clash does not waste the inference.
        stems = "|".join(re.escape(_stem(name)) for name in outputs)
        number = r"\.\d{6,}" if numbered else ""
        taken = re.compile(rf"({stems}){number}\.(npy|json)")
        for file in sorted(path.iterdir()):
            if taken.fullmatch(file.name):
                raise CommandError(f"{str(file)!r} exists: remove it, or save to another folder")

    def save(self, name: str, index: int, array: NDArray[Any]) -> Path:
        stem = f"{_stem(name)}.{index:06}" if self._numbered else _stem(name)
        # A .npy file holds arbitrary bytes only as a pickle.
        is_bytes = array.dtype.kind == "O"
        path = self._path / f"{stem}.{'json' if is_bytes else 'npy'}"
        with path.open("xb") as file:
            if is_bytes:
                file.write(f"{dumps(to_lists(array))}\n".encode())
            else:
                numpy.save(file, array, allow_pickle=False)
        return path


def _stem(name: str) -> str:
    return _UNSAFE_IN_FILE_NAME.sub(lambda match: f"%{ord(match[0]):02X}", name)


def render(
    response: InferenceResponse,
    index: int,
    folder: Folder | None,
    as_json: bool,
    *,
    is_line: bool = False,
) -> str:
    """The text for one response, whose outputs are first saved if there is a folder.

    `index` is its place in a stream, or with `is_line` the line that it answers, which is shown.
    """
    outputs: dict[str, dict[str, Any]] = {}
    for name, tensor in sorted(response.outputs.items()):
        array = _to_array(tensor)
        outputs[name] = {"datatype": tensor.data_type.name, "shape": list(tensor.shape)}
        if folder is not None:
            outputs[name]["file"] = str(folder.save(name, index, array))
        elif as_json:
            outputs[name]["data"] = msgspec.Raw(to_text(array))
        elif array.dtype.kind != "f":
            outputs[name]["data"] = to_lists(array)
        else:
            # People would rather read 0.1 than 0.10000000149011612.
            outputs[name]["data"] = to_lists(array.astype(str).astype(numpy.float64))
    parameters = {name: to_element(value) for name, value in response.parameters.items()}
    if _NO_SEQUENCE.items() <= parameters.items():
        parameters = {name: value for name, value in parameters.items() if name not in _NO_SEQUENCE}
    if as_json:
        record = {
            "format_version": FORMAT_VERSION,
            **({"line": index} if is_line else {}),
            "model": response.model.name,
            "version": response.model.version,
            "outputs": outputs,
            "parameters": parameters,
        }
        if folder is not None:
            return dumps(record)  # msgspec refuses a path that is not UTF-8.
        return msgspec.json.format(msgspec.json.encode(record), indent=0).decode()
    lines = [
        f"{name} {each['datatype']} {each['shape']}: {each.get('file') or dumps(each['data'])}"
        for name, each in outputs.items()
    ]
    if parameters:
        lines.append(f"parameters: {dumps(parameters)}")
    return "\n".join(f"line {index}: {text}" if is_line else text for text in lines)


def _to_array(tensor: Tensor) -> NDArray[Any]:
    array = tensor.to_host().as_numpy()
    # Neither format has BF16, and FP32 holds it exactly.
    return array.astype(numpy.float32) if tensor.data_type is DataType.BF16 else array
