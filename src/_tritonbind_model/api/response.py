"""Responses, and the sender that streams them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Final, TypeAlias

from ..failure import is_failure
from ..port import ParameterValues, Reply, Served
from . import MaybeNone
from .errors import TritonError, TritonModelException
from .tensor import Tensor, require_tensors

Parameters: TypeAlias = Mapping[str, str | int | float | bool]

TRITONSERVER_RESPONSE_COMPLETE_FINAL: Final = 1


class InferenceResponse:
    """Output tensors, or an error."""

    __slots__ = ("__weakref__", "_error", "_parameters", "_tensors")

    def __init__(
        self,
        output_tensors: Iterable[Tensor] = (),
        error: TritonError | None = None,
        parameters: Parameters | None = None,
    ) -> None:
        self._tensors = tensors = list(output_tensors)
        if len(tensors) != 1 or type(tensors[0]) is not Tensor:
            require_tensors(tensors, "output_tensors")
        if error is not None and not isinstance(error, TritonError):
            raise TypeError(f"error must be a pb_utils.TritonError, not {type(error).__name__}")
        self._error = error
        self._parameters = None if parameters is None else checked_parameters(parameters)

    def output_tensors(self) -> list[Tensor]:
        """The outputs."""
        return self._tensors.copy()

    def has_error(self) -> bool:
        """Whether the request failed."""
        return self._error is not None

    def error(self) -> TritonError | MaybeNone:
        """The error, or None."""
        return self._error

    def parameters(self) -> str:
        """The parameters, as JSON."""
        return json.dumps(self._parameters or {})

    def _reply(self) -> Reply:
        error = None if self._error is None else (int(self._error._code), self._error._message)
        outputs = []
        for tensor in self._tensors:
            outputs.append((tensor._name, tensor._data))
        return outputs, error, self._parameters

    def __repr__(self) -> str:
        return f"InferenceResponse({self._error or self._tensors})"


class InferenceResponseSender:
    """Sends the responses of one request, from any thread.

    The sender of a request that a unit test built collects them in `responses` instead.
    """

    def __init__(self, served: Served | None = None) -> None:
        self._served = served
        self._is_closed = False
        self.responses: list[InferenceResponse] = []

    @property
    def closed(self) -> bool:
        """Whether the request has ended, so that nothing more can be sent."""
        return self._is_closed if self._served is None else not self._served.is_open

    def send(self, response: InferenceResponse | None = None, flags: int = 0) -> None:
        """Send a response, `TRITONSERVER_RESPONSE_COMPLETE_FINAL`, or both at once."""
        if flags not in (0, TRITONSERVER_RESPONSE_COMPLETE_FINAL):
            raise TritonModelException(f"flags must be 0 or FINAL, not {flags!r}")
        if response is None:
            if not flags:
                raise TritonModelException("send() needs a response, the FINAL flag or both")
        elif not isinstance(response, InferenceResponse):
            raise TypeError(f"send() needs an InferenceResponse, not {type(response).__name__}")
        if self._served is None:
            self._collect(response, bool(flags))
            return
        try:
            self._served.send(None if response is None else response._reply(), bool(flags))
        except Exception as error:
            if not is_failure(error):
                raise
            raise TritonModelException(str(error)) from None

    def is_cancelled(self) -> bool:
        """Whether the client has cancelled the request."""
        return self._served is not None and self._served.is_cancelled()

    def _collect(self, response: InferenceResponse | None, is_final: bool) -> None:
        if self._is_closed:
            raise TritonModelException("the response sender is closed: its request has ended")
        if response is not None:
            self.responses.append(response)
        self._is_closed = is_final


def checked_parameters(parameters: Parameters) -> ParameterValues:
    """A copy of the parameters of a request or a response."""
    if not isinstance(parameters, Mapping):
        raise TritonModelException(f"parameters must be a dict, not {type(parameters).__name__}")
    for name, value in parameters.items():
        if not isinstance(name, str):
            raise TritonModelException(f"a parameter's name must be a str, not {name!r}")
        if not isinstance(value, str | int | float):
            raise TritonModelException(
                f"parameter {name!r} must be a str, int, float or bool, not {type(value).__name__}"
            )
    return dict(parameters)


def get_output_tensor_by_name(
    inference_response: InferenceResponse, name: str
) -> Tensor | MaybeNone:
    """The output of that name, or None."""
    for tensor in inference_response.output_tensors():
        if tensor.name() == name:
            return tensor
    return None
