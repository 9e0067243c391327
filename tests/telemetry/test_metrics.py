import math

import numpy
import pytest

from tritonbind import InvalidArgumentError, Metric, MetricFamily, MetricKind, TritonError


def test_counters_gauges_and_histograms_are_published(server):
    counter = Metric(MetricFamily(MetricKind.COUNTER, "jobs", "Jobs"), {"who": 'é "x"\n'})
    counter.increment()
    counter.increment(numpy.float32(1.5))
    gauge = Metric(MetricFamily(MetricKind.GAUGE, "depth", "Depth"))
    gauge.set_value(3)
    gauge.increment(-1)
    histogram = Metric(MetricFamily(MetricKind.HISTOGRAM, "size", ""), buckets=numpy.array([1, 10]))
    for sample in (0.5, 5, 50):
        histogram.observe(sample)
    assert (counter.value, gauge.value, histogram.kind) == (2.5, 2, MetricKind.HISTOGRAM)
    lines = server.metrics().splitlines()
    assert 'jobs{who="é \\"x\\"\\n"} 2.5' in lines
    assert {"depth 2", 'size_bucket{le="10"} 2', 'size_bucket{le="+Inf"} 3'} <= set(lines)
    del gauge
    assert "depth 2" not in server.metrics().splitlines()


def test_requests_are_counted(server):
    server.load("identity_int8").infer(inputs={"INPUT0": [1]}).result()
    server.model("identity_int8").infer(inputs={"INPUT0": [1]}).result()
    assert 'nv_inference_request_success{model="identity_int8",version="1"}' in server.metrics()


@pytest.mark.parametrize("buckets", [[2, 1], [1, 1], [math.nan], [1, math.nan, 2], None])
def test_bad_buckets_are_refused(buckets):
    with pytest.raises(InvalidArgumentError, match=r"(?i)bucket"):
        Metric(MetricFamily(MetricKind.HISTOGRAM, "refused", ""), buckets=buckets)


def test_what_a_kind_cannot_do_is_refused():
    family = MetricFamily(MetricKind.COUNTER, "only_up", "")
    counter = Metric(family)
    for call in (
        lambda: counter.increment(-1),
        lambda: counter.set_value(1),
        lambda: counter.observe(1),
        lambda: Metric(family, buckets=[1]),
        lambda: Metric(family, {"not a name": "x"}),
        lambda: Metric(family, {"number": 1}),
        lambda: MetricFamily(MetricKind.GAUGE, "only_up", ""),
        lambda: MetricFamily(MetricKind.GAUGE, "not a name", ""),
    ):
        with pytest.raises(TritonError):
            call()
    assert counter.value == 0
