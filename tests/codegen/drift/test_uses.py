"""`drift --uses`. A comment on each line says what must be found there."""

import json

PROGRAM = """\
import ssl
import tritonbind as tb
from tritonbind import MetricKind, capi
from tritonserver import Options

server = tb.Server(model_repository="models", model_load_retry_count=2)  # uses
options = Options()
options.enable_peer_access = False  # uses
kind = MetricKind.HISTOGRAM  # uses
counter = tb.Metric(tb.MetricFamily(MetricKind.COUNTER, "a", "b"))
plain = capi.Metric(family)
histogram = tb.Metric(family, buckets=[1, 2])  # uses
histogram.observe(1)  # uses
capi.MetricArgs()  # uses
server.load("m", config={"model_metrics": {}})  # may
server.load("m", config='''
    runtime: "x"  # may
    name: "the runtime of x"
''')
server.model("m").infer(parameters={"temperature": 0.5})  # may
server.model("m").infer(parameters={"steps": 5})
ssl.context
server.context
print("observe the context")  # A comment on tb.MetricKind.HISTOGRAM.

def report(trace: capi.InferenceTrace, anything):
    trace.report_activity(1, "x")  # uses
    anything.set_exit_timeout(1)  # may
"""


def test_each_line_that_uses_something_missing_is_named(codegen, tmp_path):
    (tmp_path / "app.py").write_text("\ufeff" + PROGRAM, newline="\r\n")
    (tmp_path / "config.pbtxt").write_text('# runtime: "x"\nmodel_metrics { }\n')
    (tmp_path / "broken.py").write_text("\nprint 1")
    (tmp_path / "env/site-packages").mkdir(parents=True)
    (tmp_path / "env/site-packages/other.py").write_text(PROGRAM)
    result = codegen("drift", "r23.10", "--uses", tmp_path, "--fail-on=breaking", "--format=json")
    reports = json.loads(result.out)
    uses = [use for each in reports for change in each["unavailable"] for use in change["uses"]]
    expected = {
        (str(tmp_path / "app.py"), number, line.endswith("uses"))
        for number, line in enumerate(PROGRAM.splitlines(), 1)
        if line.endswith(("# uses", "# may"))
    }
    expected.add((str(tmp_path / "config.pbtxt"), 2, False))
    assert {(use["file"], use["line"], use["certain"]) for use in uses} == expected
    assert result.status == 1
    searched, skipped = reports[0]["notes"]
    assert searched.startswith("Searched 2 files by name")
    assert skipped.startswith(f"Not searched: {tmp_path / 'broken.py'}:2: ")


def test_only_a_use_makes_an_older_release_fail(codegen, tmp_path):
    program = tmp_path / "app.py"
    program.write_text("import tritonbind\ntritonbind.Server(model_config_name='small')")
    options = "--uses", program, "--fail-on=breaking", "--format=github"
    assert codegen("drift", "r24.05", *options).status == 0
    result = codegen("drift", "r24.04", *options)
    assert result.status == 1
    assert f"::error file={program},line=2," in result.out
    assert "SetEnablePeerAccess" not in result.out  # It is unavailable too, but not used.
    waiver = "--waive=TRITONSERVER_ServerOptionsSetModelConfigName"
    assert codegen("drift", "r24.04", waiver, *options).status == 0


def test_a_search_of_nothing_is_an_error(codegen, tmp_path):
    for path in tmp_path, tmp_path / "missing":
        assert codegen("drift", "r24.10", "--uses", path).status == 2
