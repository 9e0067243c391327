"""Predicts through XGBoost's C API.

For one row, `Booster.inplace_predict` spends more than half of its time on finding out what it was
given, and on making a proxy matrix.
"""

from __future__ import annotations

import ctypes
import json
import math
import weakref
from typing import TYPE_CHECKING, Any

import numpy

from ....capi import InternalError

if TYPE_CHECKING:
    from numpy.typing import NDArray

_ARRAY_INTERFACE = b'{"data":[%d,true],"shape":[%d,%d],"typestr":"<f4","version":3}'


class RowPredictor:
    """Any number of threads may call it."""

    def __init__(self, xgboost: Any, iterations: tuple[int, int]) -> None:
        self._api = ctypes.CDLL(xgboost.build_info()["libxgboost"])
        self._api.XGBGetLastError.restype = ctypes.c_char_p
        self._idle_proxies: list[ctypes.c_void_p] = []
        settings = {
            "type": 0,  # Scores, and not margins.
            "training": False,
            "iteration_begin": iterations[0],
            "iteration_end": iterations[1],
            "missing": math.nan,
            "strict_shape": False,
            "cache_id": 0,
        }
        self._settings = json.dumps(settings).encode()

    def __call__(self, booster: Any, rows: NDArray[Any]) -> NDArray[Any]:
        """The scores of all rows, in one flat array."""
        rows = numpy.require(rows, numpy.float32, ("C", "A"))
        shape, rank = ctypes.POINTER(ctypes.c_uint64)(), ctypes.c_uint64()
        address = ctypes.c_void_p()
        try:
            proxy = self._idle_proxies.pop()
        except IndexError:
            proxy = self._new_proxy()
        status = self._api.XGBoosterPredictFromDense(
            booster.handle,
            _ARRAY_INTERFACE % (rows.ctypes.data, *rows.shape),
            self._settings,
            proxy,
            ctypes.byref(shape),
            ctypes.byref(rank),
            ctypes.byref(address),
        )
        self._idle_proxies.append(proxy)
        self._check(status)
        # XGBoost writes this thread's next result to the same place.
        scores = numpy.empty(math.prod(shape[: rank.value]), numpy.float32)
        ctypes.memmove(scores.ctypes.data, address, scores.nbytes)
        return scores

    def _new_proxy(self) -> ctypes.c_void_p:
        proxy = ctypes.c_void_p()
        self._check(self._api.XGProxyDMatrixCreate(ctypes.byref(proxy)))
        # At exit a thread may still be predicting.
        weakref.finalize(self, self._api.XGDMatrixFree, proxy).atexit = False
        return proxy

    def _check(self, status: int) -> None:
        if status:
            message = self._api.XGBGetLastError().decode(errors="replace")
            raise InternalError(message.partition("\nStack trace")[0])
