import dataclasses
import inspect
import logging
import pickle
import re
import typing
from pathlib import Path

import numpy
import pytest

import tritonbind
from tests.support import old_core, run_script
from tritonbind import InvalidArgumentError, Options, Server, capi

FIELDS = [field.name for field in dataclasses.fields(Options)]


def test_the_servers_keywords_are_the_fields_of_options():
    parameters = inspect.signature(Server).parameters
    assert list(parameters) == ["options", *FIELDS]
    hints = typing.get_type_hints(Server.__init__)
    assert {name: hints[name] for name in FIELDS} == typing.get_type_hints(Options)


def test_the_manual_names_every_option():
    docs = Path(__file__).parents[2] / "docs"
    text = (docs / "server.md").read_text() + (docs / "observability.md").read_text()
    assert [name for name in FIELDS if f"`{name}`" not in text] == []


def test_keywords_override_options_and_leave_them_unchanged():
    options = Options(server_id="a", exit_timeout=3, log_info=True)
    merged = Server(options, server_id="b", log_info=False).options
    assert (merged.server_id, merged.exit_timeout, merged.log_info) == ("b", 3, False)
    assert options.server_id == "a"
    assert Server(options).options is options


def test_a_path_in_place_of_options_is_explained():
    with pytest.raises(TypeError, match="model_repository="):
        Server("models")


def test_options_pickle():
    options = Options(
        model_repository=Path("é"),
        model_control_mode=tritonbind.ModelControlMode.POLL,
        rate_limiter_resources=[tritonbind.RateLimiterResource("r", 1, 0)],
        logger=logging.getLogger("triton"),
    )
    assert pickle.loads(pickle.dumps(options)) == options


def test_options_reach_every_setter_of_the_c_api(run_program, tmp_path):
    """A new header's option fails here until `Options` has it."""
    finished = run_program(
        """
        import sys
        from tritonbind import _native
        from tritonbind._server.options import to_server_options

        with Server("identity", log_file=sys.argv[1], log_error=True):
            pass
        to_server_options(tritonbind.Options(
            model_repository="models",
            rate_limiter_resources=[tritonbind.RateLimiterResource("r", 1)],
            model_load_device_limits=[tritonbind.ModelLoadDeviceLimit("gpu", 0, 0.5)],
            cuda_memory_pool_sizes={0: 1},
            cuda_virtual_address_sizes={0: 1},
            cache_config={"local": {"size": 1}},
            backend_configuration={"fixture": {"a": "b"}},
            host_policies={"cpu": {"numa-node": 0}},
            metrics_configuration={"": {"summary_latencies": True}},
            model_config_name="small",
        ), tritonbind.ModelControlMode.NONE, ["models"])
        print(*(name for name in _native.uncalled_functions() if "ServerOptions" in name))
        """,
        tmp_path / "log",
    )
    # This one is the C API's older spelling of cache_config={"local": {"size": n}}.
    assert finished.stdout.split() == ["TRITONSERVER_ServerOptionsSetResponseCacheByteSize"]


def test_values_arrive_as_users_spell_them(make_server, model_repository, tmp_path):
    second = tmp_path / "mes modèles"
    second.mkdir()
    log = []
    with make_server(
        model_repository=(model_repository, str(second)),
        server_id="sérveur",
        model_control_mode="EXPLICIT",
        rate_limiter_mode="exec_count",
        strict_readiness=numpy.False_,
        strict_model_config=1,
        exit_timeout=numpy.int64(7),
        min_supported_compute_capability=7,
        model_config_name="small",
        startup_models="identity",
        log_info=True,
        log_callback=lambda *record: log.append(record[-1]),
    ) as server:
        assert server.metadata()["name"] == "sérveur"
        assert server.model("identity").ready()
    text = "\n".join(log)
    table = dict(re.findall(r"^\| (\w+) +\| (\S+) +\|$", text, re.M))
    assert table["model_control_mode"] == "MODE_EXPLICIT"
    assert table["rate_limit"] == "EXEC_COUNT"
    assert table["exit_timeout"] == "7"
    assert (table["strict_readiness"], table["strict_model_config"]) == ("0", "1")
    assert table["min_supported_compute_capability"] == "7.0"
    assert table["model_config_name"] == "small"
    assert "model_repository_path[1]" in text


def test_backend_settings_become_the_text_that_triton_reads(run_program):
    finished = run_program("""
        import numpy, pathlib
        settings = {"on": True, "n": numpy.int8(3), "dir": pathlib.Path("/a")}
        Server("identity", backend_configuration={"fixture": settings}, log_info=True).start()
    """)
    unwrapped = re.sub(r"[\s|]", "", finished.stdout)
    assert all(setting in unwrapped for setting in ['"on":"true"', '"n":"3"', '"dir":"/a"'])


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("server_id", 1, TypeError),
        ("server_id", "a\0b", InvalidArgumentError),
        ("model_repository", 1, TypeError),
        ("model_repository", None, InvalidArgumentError),
        ("model_control_mode", "explict", InvalidArgumentError),
        ("model_control_mode", tritonbind.RateLimitMode.OFF, TypeError),
        ("startup_models", [1], TypeError),
        ("exit_on_error", "false", TypeError),
        ("exit_timeout", -1, InvalidArgumentError),
        ("exit_timeout", 0.5, TypeError),
        ("exit_timeout", 2**32, TypeError),
        ("model_load_thread_count", 0, InvalidArgumentError),
        ("metrics", None, TypeError),
        ("cache_config", {"local": '{"size": 1}'}, TypeError),
        ("cache_config", {"local": {"size": {1}}}, TypeError),
        ("backend_configuration", {"python": {"a": None}}, TypeError),
        ("backend_configuration", {"a": "b"}, TypeError),
        ("backend_directory", 1, TypeError),
        ("host_policies", {"cpu": {"colour": "red"}}, tritonbind.UnsupportedError),
        ("rate_limiter_resources", [("r", 1, 0)], TypeError),
        ("cuda_memory_pool_sizes", {0: -1}, TypeError),
        ("python_backend", "thread", ValueError),
        ("log_info", "no", TypeError),
        ("log_verbose", -1, InvalidArgumentError),
        ("log_format", "json", InvalidArgumentError),
        ("log_callback", "print", TypeError),
        ("logger", "triton", TypeError),
        ("log_file", "/no/such/folder/log", tritonbind.InternalError),
    ],
)
def test_a_bad_value_is_refused_by_name(make_server, name, value, error):
    server = make_server(**{name: value})
    for _ in range(2):
        with pytest.raises(error, match=name):
            server.start()


def test_startup_models_are_not_ignored_outside_explicit_mode(make_server):
    with pytest.raises(InvalidArgumentError, match=r"startup_models.*explicit"):
        make_server("identity", model_control_mode="none").start()


@pytest.mark.local_cache
def test_the_cache_works_again_after_a_restart_with_old_objects_held(run_program):
    finished = run_program("""
        held = []
        for _ in range(2):
            with Server("cached", cache_config={"local": {"size": 1 << 20}}) as server:
                model = server.model("cached")
                held += [model.infer(inputs={"INPUT0": [1.0]}).result() for _ in range(3)]
                print(model.statistics()["model_stats"][0]["inference_stats"]["cache_hit"]["count"])
    """)
    assert finished.stdout.split() == ["2", "2"]


def test_an_old_core_runs_the_defaults_and_refuses_what_it_lacks(run_program, tmp_path):
    finished = run_program(
        """
        import sys
        with tritonbind.Server(model_repository=sys.argv[1]) as server:
            print(server.ready())
        for options in [{"model_load_retry_count": 1}, {"model_repository": "missing"}]:
            try:
                tritonbind.Server(server.options, **options).start()
            except tritonbind.TritonError as error:
                print(type(error).__name__, error)
        """,
        tmp_path,
        env={"TRITONBIND_LIBRARY": old_core()},
    )
    ready, unsupported, missing = finished.stdout.splitlines()
    assert ready == "True"
    assert unsupported.startswith("UnsupportedError option model_load_retry_count")
    assert "missing" in missing


@pytest.mark.parametrize("name", [name for name in capi.__all__ if name.endswith("Error")])
def test_errors_show_their_message_and_pickle(name):
    error = pickle.loads(pickle.dumps(getattr(tritonbind, name)("héllo")))
    assert (type(error).__name__, str(error)) == (name, "héllo")
    assert isinstance(error, tritonbind.TritonError)


def test_the_python_backend_option_overrides_even_a_bad_variable():
    source = """
        import tritonbind
        with tritonbind.Server(python_backend="in_process") as server:
            assert server.ready()
        """
    run_script(source, env={"TRITONBIND_PYTHON_BACKEND": "neither"})
