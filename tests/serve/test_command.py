"""`tritonbind serve`: flags, signals, polling and reloading."""

import http.server
import shutil
import signal
import socket
import threading

import pytest

from tests.models import fixture_config
from tests.serve.clients import ask, begin, finish, infer, is_listening, json_request
from tests.support import wait_until, write_model, write_repository
from tests.support.serving import nvidia_program, own_program
from tritonbind import Options, Server
from tritonbind._cli import main
from tritonbind._cli.serve.flags import Flags
from tritonbind.serve import Endpoints
from tritonbind.serve._sockets import ListenAddress

SOURCE = """
import os, time
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        [request] = requests
        print("executing", request.trace().get_context(), flush=True)
        awaited = request.request_id()
        while awaited and not os.path.exists(awaited) and not request.is_cancelled():
            time.sleep(0.01)
        x = pb_utils.get_input_tensor_by_name(request, "INPUT0").as_numpy()
        return [pb_utils.InferenceResponse([pb_utils.Tensor("OUTPUT0", FACTOR * x)])]

    def finalize(self):
        print("finalized", flush=True)
"""


def write_scale(repository, factor, name="scale"):
    source = SOURCE.replace("FACTOR", str(factor))
    return write_model(repository, name, fixture_config(backend="python"), {"1/model.py": source})


def factor_of(program, name="scale"):
    reply = infer(program, name, data=[1])
    return reply.json()["outputs"][0]["data"][0] if reply.status == 200 else None


def hold(program, until):
    """A request that stays in the model until a file exists."""
    count = program.output.count("executing")
    connection = begin(program.http_port, "/v2/models/scale/infer", json_request(id=str(until)))
    program.wait_for("executing", count + 1)
    return connection


def test_a_containers_command_line_carries_over():
    line = """
        --model-store=/a --model-repository /b --model-control-mode=explicit --load-model=x
        --load-model y --strict-readiness=false --exit-timeout-secs 5 --log-verbose=1
        --log-format=ISO8601 --backend-config=python,shm-region-prefix-name=p
        --backend-config=default-max-batch-size=8 --cache-config local,size=1024
        --rate-limit=execution_count --rate-limit-resource=R:4 --disable-auto-complete-config
        --metrics-config summary_latencies=true --allow-grpc=false --http-port=80
        --http-address=::1 --http-restricted-api=model-repository,trace:admin=a=b
        --grpc-keepalive-time=9 --http-max-input-size=10 --allow-sagemaker=false
    """
    flags = Flags(line.split(), "serve")
    options = Options(**flags.server_keywords())
    assert (options.model_repository, options.startup_models) == (["/a", "/b"], ["x", "y"])
    assert (options.strict_readiness, options.strict_model_config) == (False, True)
    assert (options.exit_timeout, options.log_verbose, options.exit_on_error) == (5, 1, True)
    assert options.backend_configuration == {
        "python": {"shm-region-prefix-name": "p"},
        "": {"default-max-batch-size": "8"},
    }
    endpoints = Endpoints(Server(options), **flags.endpoint_keywords())
    assert (endpoints.http_port, endpoints.grpc_port, endpoints.metrics_port) == (80, None, 8002)
    assert (endpoints.metrics_address, endpoints.grpc_address) == ("::1", "127.0.0.1")
    assert endpoints.http_restricted == dict.fromkeys(
        ["model-repository", "trace"], ("admin", ["a=b"])
    )
    assert (endpoints.grpc_options, endpoints.max_body_size) == ({"grpc.keepalive_time_ms": 9}, 10)
    assert not endpoints.allow_load_overrides


@pytest.mark.unsanitized
def test_nvidias_spellings_and_what_launchers_wait_for(tmp_path):
    line = [
        f"--model-repo={write_repository(tmp_path, 'identity')}",
        "--log-verbose=False",
        "--model-control-mode=EXPLICIT",
        "--load-model=*",
        "--http-thread-count=8",
        "--http-address=ipv4:127.0.0.1",
    ]
    with own_program(*line) as ours, nvidia_program(*line) as theirs:
        for program in (ours, theirs):
            assert infer(program).status == 200
            assert (
                f"Started GRPCInferenceService at 127.0.0.1:{program.grpc_port}" in program.output
            )
            assert "Started HTTPService at " in program.output
            assert f"Started Metrics Service at 127.0.0.1:{program.metrics_port}" in program.output
        assert ours.output.count("--http-thread-count has no effect") == 1
    assert str(ListenAddress("HTTP", "ipv6:[::1]", 80, False)) == "[::1]:80"


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("--threads 8 --colour=t", 2, "support --threads, --colour"),
        ("--log-f=t", 2, "--log-f may be --log-file or --log-format"),
        ("--trace-file=t --trace-level=TIMESTAMPS", 2, "mode=opentelemetry"),
        ("--allow-sagemaker=true", 2, "--allow-sagemaker"),
        ("--strict-readiness=maybe", 2, "neither true nor false"),
        ("--load-model=x", 2, "needs --model-control-mode explicit"),
        ("--reload --model-control-mode=poll", 2, "exclude each other"),
        ("--grpc-use-ssl=1", 2, "--grpc-server-cert"),
        ("--http-restricted-api=s3cret", 2, "APIS:HEADER=SECRET (see"),
        ("--trace-config=level=TIMESTAMPS", 2, "mode=opentelemetry"),
        ("--frontend=nvidia --max-requests=1", 2, "nvidia does not support --max-requests"),
        ("--frontend=nvidia --model-control-mode=explicit", 2, "--allow-load-overrides"),
        ("--max-requests=0", 1, "more than 0"),
        ("--http-port=70000", 1, "from 0 to 65535"),
        ("--grpc-port=BUSY", 1, "gRPC on 127.0.0.1:BUSY: Address already in use"),
        ("--http-use-ssl=1 --http-server-cert=no.pem --http-server-key=no.key", 1, "no.pem"),
    ],
)
def test_a_wrong_command_line_is_one_line(capfd, tmp_path, line, status, cause):
    free = ["--http-port=0", "--grpc-port=0", "--metrics-port=0"]
    with socket.create_server(("127.0.0.1", 0)) as busy:
        line, cause = (each.replace("BUSY", str(busy.getsockname()[1])) for each in (line, cause))
        # The repository is absent, to show that each mistake is found before the server starts.
        assert main(["serve", str(tmp_path / "absent"), *free, *line.split()]) == status
    [error] = capfd.readouterr().err.splitlines()
    assert cause in error


def test_sigterm_drains_then_finishes_and_finalizes(tmp_path):
    write_scale(tmp_path / "models", 2)
    write_repository(tmp_path / "models", "identity")
    with own_program(tmp_path / "models", "--drain-delay-secs=2") as program:
        assert "  scale     version 1  READY\n" in program.output
        held = hold(program, tmp_path / "go")
        program.process.send_signal(signal.SIGTERM)
        program.wait_for("Stopping")
        assert ask(program, "/v2/health/ready").status == 400
        assert ask(program, "/v2/health/live").status == 200
        assert infer(program).status == 200
        wait_until(lambda: not is_listening(program.http_port))
        (tmp_path / "go").touch()
        assert finish(held).json()["outputs"][0]["data"] == [1, -4, 14]
        assert program.wait() == 0
        assert program.output.endswith("finalized\n")


def test_a_second_signal_cancels(tmp_path):
    write_scale(tmp_path, 2)
    with own_program(tmp_path, "--drain-delay-secs=600", "--exit-timeout-secs=600") as program:
        held = hold(program, tmp_path / "never")
        program.process.send_signal(signal.SIGINT)
        program.wait_for("Stopping")
        assert program.terminate() == 0
        assert finish(held).status == 503
        assert program.output.endswith("finalized\n")


def test_a_third_signal_ends_a_model_that_hangs(tmp_path):
    source = SOURCE.replace('print("finalized", flush=True)', 'print("stuck", flush=True); wait()')
    source += "def wait(): time.sleep(600)"
    write_model(tmp_path, "scale", fixture_config(backend="python"), {"1/model.py": source})
    with own_program(tmp_path, "--drain-delay-secs=600", "--exit-timeout-secs=600") as program:
        for sign in ("Stopping", "stuck"):
            program.process.terminate()
            program.wait_for(sign)
        assert program.terminate() == -signal.SIGTERM


def test_trace_flags_export_the_callers_trace(tmp_path):
    bodies = []

    class Collector(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.handle_request, daemon=True).start()
        url = f"opentelemetry,url=http://127.0.0.1:{collector.server_port}/v1/traces"
        flags = [
            f"--trace-config={each}" for each in ("mode=opentelemetry", "level=TIMESTAMPS", url)
        ]
        write_scale(tmp_path, 2)
        with own_program(tmp_path, *flags, env={"no_proxy": "*"}) as program:
            infer(program, "scale", {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"})
            assert program.terminate() == 0
            assert f'executing {{"traceparent": "00-{"ab" * 16}-' in program.output
    assert b"\xab" * 16 in bodies[0]


def test_cpu_only_serves_a_repository_for_gpus(tmp_path):
    write_model(tmp_path, "identity", fixture_config(instance_group=[{"kind": "KIND_GPU"}]))
    with own_program(tmp_path, "--cpu-only") as program:
        assert infer(program).status == 200


def test_poll_mode_polls(tmp_path):
    write_scale(tmp_path, 2)
    with own_program(
        tmp_path, "--model-control-mode=poll", "--repository-poll-secs=0.1"
    ) as program:
        write_scale(tmp_path, "(")
        program.wait_for("SyntaxError")
        assert factor_of(program) == 2
        write_scale(tmp_path, 3)
        wait_until(lambda: factor_of(program) == 3, 30)
        assert "explicit" in ask(program, "/v2/repository/models/scale/unload", b"").error
        assert program.terminate() == 0


def test_reload_follows_edits_and_keeps_the_last_good_version(tmp_path):
    write_scale(tmp_path, 2)
    write_scale(tmp_path, "(", "broken")
    with own_program(tmp_path, "--reload") as program:
        write_scale(tmp_path, "(")
        program.wait_for("Failed to load scale; the last good version still serves")
        assert "SyntaxError" in program.output.partition("still serves")[2]
        assert factor_of(program) == 2
        write_scale(tmp_path, 3)
        write_scale(tmp_path, 4, "broken")
        write_scale(tmp_path, 5, "new")
        names = ("scale", "broken", "new")
        wait_until(lambda: [factor_of(program, name) for name in names] == [3, 4, 5], 30)
        shutil.rmtree(tmp_path / "new")
        program.wait_for("Unloaded new")
        assert "explicit" in ask(program, "/v2/repository/models/scale/unload", b"").error
        assert program.terminate() == 0


def test_reload_in_explicit_mode_follows_only_what_was_asked_for(tmp_path):
    for name in ("other", "scale"):
        write_scale(tmp_path, 2, name)
    flags = ["--reload", "--model-control-mode=explicit", "--load-model=scale"]
    with own_program(tmp_path, *flags) as program:
        for name in ("other", "scale"):
            write_scale(tmp_path, 3, name)
        wait_until(lambda: factor_of(program) == 3, 30)
        assert factor_of(program, "other") is None
        assert ask(program, "/v2/repository/models/other/load", b"").status == 200
        assert program.terminate() == 0
