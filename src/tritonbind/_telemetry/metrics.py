"""A program's own metrics, published with Triton's."""

import itertools
import math
from collections.abc import Iterable, Mapping

from .. import capi
from .._arguments import items_of
from ..capi import MetricFamily, MetricKind


class Metric:
    """One labelled series of a `MetricFamily`. It is published for as long as it is kept.

    A histogram needs `buckets`: the upper bounds, in rising order.
    """

    def __init__(
        self,
        family: MetricFamily,
        labels: Mapping[str, str] | None = None,
        *,
        buckets: Iterable[float] | None = None,
    ) -> None:
        pairs = [capi.Parameter(*label) for label in items_of({} if labels is None else labels)]
        if buckets is None:
            self._metric = capi.Metric(family, pairs)
            return
        if family.kind != MetricKind.HISTOGRAM:
            raise capi.InvalidArgumentError(f"a {family.kind.name} metric takes no buckets")
        bounds = list(buckets)
        if not all(low < high for low, high in itertools.pairwise([-math.inf, *bounds])):
            raise capi.InvalidArgumentError(f"buckets must be in rising order, not {bounds}")
        arguments = capi.MetricArgs()
        arguments.set_histogram(bounds)
        self._metric = capi.Metric(family, pairs, arguments)

    @property
    def kind(self) -> MetricKind:
        """Whether this is a counter, a gauge or a histogram."""
        return self._metric.kind

    @property
    def value(self) -> float:
        """The value of a counter or a gauge."""
        return self._metric.value

    def increment(self, value: float = 1.0) -> None:
        """Add to a counter or a gauge. Only a gauge can go down."""
        self._metric.increment(value)

    def set_value(self, value: float) -> None:
        """Set a gauge."""
        self._metric.set_value(value)

    def observe(self, value: float) -> None:
        """Count a sample in a histogram."""
        self._metric.observe(value)
