"""Sends a function to a worker."""

from __future__ import annotations

import functools
import io
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from .... import capi
from ...._model.model import Model
from ...._server.server import Server
from ..function.model import FunctionKind

_CACHED = type(functools.cache(len))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Model | Server):
            raise TypeError(
                f"it refers to a {type(value).__name__} of this process. Call other models with "
                "tritonbind.backend.pb_utils.InferenceRequest, or use python_backend='in_process'"
            )
        if type(value) is _CACHED and (
            value.__module__ == "__main__" or "<locals>" in value.__qualname__
        ):
            # It would go by its name, which means nothing in a worker.
            maxsize, typed = value.cache_parameters().values()
            return _cached, (value.__wrapped__, maxsize, typed)
        return super().reducer_override(value)


def _cached(function: Any, maxsize: int | None, typed: bool) -> object:
    return functools.lru_cache(maxsize, typed)(function)


def pickled(model_name: str, function: object) -> bytes:
    file = io.BytesIO()
    try:
        _Pickler(file).dump((FunctionKind, function))
    except Exception as error:
        raise capi.InvalidArgumentError(
            f"the function of model {model_name!r} cannot be sent to a worker: {error}"
        ) from None
    return file.getvalue()
