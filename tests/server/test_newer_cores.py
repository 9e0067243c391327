"""Model settings that came after r24.10, the release of the pip runtime."""

import pytest

import tritonbind
from tests.capi.client import floats
from tests.safety.common import start
from tests.support import pip_core, run_script, write_repository
from tests.support.isolation import isolated

FAMILY = "nv_inference_first_response_histogram_ms"
OWN_BUCKETS = f"""
model_metrics {{ metric_control [{{
  metric_identifier {{ family: "{FAMILY}" }}
  histogram_options {{ buckets: [123456] }}
}}] }}
"""


def write_stream_with_own_buckets(repository):
    config = write_repository(repository, "stream") / "stream/config.pbtxt"
    config.write_text(config.read_text() + OWN_BUCKETS)


@pytest.mark.core_since(2, 52)
@isolated
def test_a_model_chooses_its_histogram_buckets(tmp_path):
    write_stream_with_own_buckets(tmp_path)
    histograms = {"": {"histogram_latencies": True}}
    with start("stream", repository=tmp_path, metrics_configuration=histograms) as server:
        model = server.model("stream")
        [control] = model.config()["model_metrics"]["metric_control"]
        assert control["histogram_options"]["buckets"] == [123456]
        list(model.infer(inputs={"INPUT0": floats()}))
        assert f'{FAMILY}_bucket{{model="stream",version="1",le="123456"}} 1' in server.metrics()


def refuse_own_buckets(repository):
    with pytest.raises(tritonbind.TritonError, match=r"model_metrics.*added in r24\.11"):
        start("stream", repository=repository)


def test_an_older_core_says_which_release_a_setting_needs(tmp_path):
    write_stream_with_own_buckets(tmp_path)
    program = f"import sys, {__name__} as test; test.refuse_own_buckets(sys.argv[1])"
    run_script(program, tmp_path, env={"TRITONBIND_LIBRARY": str(pip_core())})
