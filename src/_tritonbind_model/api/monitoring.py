"""A model's log messages and metrics."""

from __future__ import annotations

import enum
import sys
from collections.abc import Iterable, Mapping
from typing import Final

from ..enums import LogLevel as _Level
from ..enums import MetricKind
from ..port import Series, platform
from .errors import as_model_exception
from .text import Text, to_str


class Logger:
    """Writes to Triton's log, under the caller's file and line."""

    class LogLevel(enum.IntEnum):
        """The levels of `Logger.log`."""

        INFO = _Level.INFO.value
        WARNING = _Level.WARN.value
        ERROR = _Level.ERROR.value
        VERBOSE = _Level.VERBOSE.value

    INFO: Final = LogLevel.INFO
    WARNING: Final = LogLevel.WARNING
    ERROR: Final = LogLevel.ERROR
    VERBOSE: Final = LogLevel.VERBOSE

    @staticmethod
    def log(message: Text, level: Logger.LogLevel = LogLevel.INFO) -> None:
        """Log at the given level."""
        _log(level, message)

    @staticmethod
    def log_info(message: Text) -> None:
        """Log information."""
        _log(Logger.INFO, message)

    @staticmethod
    def log_warn(message: Text) -> None:
        """Log a warning."""
        _log(Logger.WARNING, message)

    @staticmethod
    def log_error(message: Text) -> None:
        """Log an error."""
        _log(Logger.ERROR, message)

    @staticmethod
    def log_verbose(message: Text) -> None:
        """Log a detail, if verbose logging is on."""
        _log(Logger.VERBOSE, message)


def _log(level: Logger.LogLevel, message: Text) -> None:
    caller = sys._getframe(2)
    message = to_str(message, "message").replace("\0", "\\0")
    with as_model_exception():
        platform().log(_Level(level), caller.f_code.co_filename, caller.f_lineno, message)


class Metric:
    """One labelled series, made by `MetricFamily.Metric`. It is published while it is kept."""

    def __init__(self, metric: Series) -> None:
        self._metric = metric

    def increment(self, value: float) -> None:
        """Add to a counter or a gauge. Only a gauge can go down."""
        with as_model_exception():
            self._metric.increment(float(value))

    def set(self, value: float) -> None:
        """Set a gauge."""
        with as_model_exception():
            self._metric.set_value(float(value))

    def observe(self, value: float) -> None:
        """Count a sample in a histogram."""
        with as_model_exception():
            self._metric.observe(float(value))

    def value(self) -> float:
        """The value of a counter or a gauge."""
        with as_model_exception():
            return self._metric.value


_Metric = Metric


class MetricFamily:
    """Metrics that share a name. Families of the same name and kind are one family."""

    COUNTER: Final = MetricKind.COUNTER
    GAUGE: Final = MetricKind.GAUGE
    HISTOGRAM: Final = MetricKind.HISTOGRAM

    def __init__(self, name: str, description: str, kind: MetricKind) -> None:
        with as_model_exception():
            self._family = platform().metric_family(kind, name, description)

    def Metric(
        self, labels: Mapping[str, str] | None = None, buckets: Iterable[float] | None = None
    ) -> _Metric:
        """The series with these labels. A histogram needs `buckets`, in rising order."""
        with as_model_exception():
            return _Metric(platform().metric(self._family, labels, buckets))
