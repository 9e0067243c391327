"""The flags of `tritonbind serve`: those of NVIDIA's `tritonserver` program, and a few more."""

import argparse
import os
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from ... import ModelLoadDeviceLimit, RateLimiterResource

_SWITCHES = {"true": True, "on": True, "1": True, "false": False, "off": False, "0": False}

_DESCRIPTION = "Serve typed functions and repositories of models, as plain JSON and with KServe v2."
_EPILOG = """\
A BOOL is true, false, on, off, 1 or 0.

exit status: 0 stopped by a signal, 1 failed to start or to stop, 2 wrong usage"""


def _switch(text: str) -> bool:
    if text.lower() not in _SWITCHES:
        raise argparse.ArgumentTypeError(f"{text!r} is neither true nor false")
    return _SWITCHES[text.lower()]


def _off(text: str) -> None:
    if _switch(text):
        raise argparse.ArgumentTypeError("tritonbind does not support this, so it must be false")


def _amount(text: str) -> float:
    if not re.fullmatch(r"\d+(\.\d*)?|\.\d+", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 up")
    return float(text)


def _whole(text: str) -> int:
    if not re.fullmatch(r"\s*\+?\d+\s*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)


def _level(text: str) -> int:
    return int(_switch(text)) if text.lower() in _SWITCHES else _whole(text)


class _Form(NamedTuple):
    """The value of a flag that has several parts, and may be given several times."""

    shown: str
    pattern: str

    def parse(self, text: str) -> tuple[str, ...]:
        if (match := re.fullmatch(self.pattern, text, re.DOTALL)) is None:
            # The text is left out, since it may be a secret.
            raise argparse.ArgumentTypeError(f"the value must have the form {self.shown}")
        return match.groups("")


_SETTING = _Form("NAME,SETTING=VALUE", r"([^,=]+),([^=]+)=(.+)")
_ANY_SETTING = _Form("[NAME,]SETTING=VALUE", r"(?:([^,=]+),)?([^,=]+)=(.+)")
_DEVICE_SIZE = _Form("DEVICE:BYTES", r"(\d+):(\d+)")
_DEVICE_SHARE = _Form("DEVICE:FRACTION", r"(\d+):(\d*\.?\d+)")
_RESOURCE = _Form("NAME:COUNT[:DEVICE]", r"([^:]+):(\d+)(?::(\d+))?")
_RESTRICTION = _Form("APIS:HEADER=SECRET", r"([^:]+):([^=]+)=(.+)")
_NAME = _Form("NAME", r"(.+)")
_METAVARS: dict[object, str] = {
    _switch: "BOOL",
    _off: "false",
    _whole: "N",
    _level: "N",
    _amount: "N",
}


class _Flag(NamedTuple):
    name: str
    kind: Callable[[str], object] | _Form | list[str] | None
    """What parses the value; or its choices; or None, if there is no value."""
    help: str
    keyword: str = ""
    """The argument of `Server` or `Endpoints` that gets the value as it is."""


# The older spellings of settings of --trace-config.
_TRACE_FLAGS = {
    "trace-level": ("", "level"),
    "trace-rate": ("", "rate"),
    "trace-count": ("", "count"),
    "trace-file": ("triton", "file"),
    "trace-log-frequency": ("triton", "log-frequency"),
}
_SERVER_FLAGS = [
    _Flag("model-repository", _Form("FOLDER", "(.+)"), "a further repository"),
    _Flag(
        "model-control-mode", ["none", "poll", "explicit"], "default: none", "model_control_mode"
    ),
    _Flag("load-model", _NAME, "a model to load at start in explicit mode; * is all"),
    _Flag("repository-poll-secs", _amount, "seconds between polls in poll mode (15)"),
    _Flag("reload", None, "reload a model when its files change"),
    _Flag("python-backend", str, "auto, in_process, worker or subprocess", "python_backend"),
    _Flag("cpu-only", None, "run on the CPU what the configs put on a GPU", "cpu_only"),
    _Flag("id", str, "the name in the server's metadata", "server_id"),
    _Flag("exit-on-error", _switch, "exit if a model fails to load at start", "exit_on_error"),
    _Flag("exit-timeout-secs", _whole, "the wait for requests at exit (30)", "exit_timeout"),
    _Flag("strict-readiness", _switch, "ready only while every model is", "strict_readiness"),
    _Flag("strict-model-config", _switch, "complete no config", "strict_model_config"),
    _Flag("disable-auto-complete-config", None, "the same", "strict_model_config"),
    _Flag("model-config-name", str, "prefer configs/<name>.pbtxt", "model_config_name"),
    _Flag("model-load-thread-count", _whole, "loads at once", "model_load_thread_count"),
    _Flag("model-load-retry-count", _whole, "tries after a failure", "model_load_retry_count"),
    _Flag("model-namespacing", _switch, "allow a name in two repositories", "model_namespacing"),
    _Flag("backend-directory", str, "where backends are found", "backend_directory"),
    _Flag("backend-config", _ANY_SETTING, "a setting of one backend, or of all"),
    _Flag("repoagent-directory", str, "where repository agents are", "repo_agent_directory"),
    _Flag("cache-directory", str, "where caches are found", "cache_directory"),
    _Flag("cache-config", _SETTING, "such as local,size=1048576"),
    _Flag("response-cache-byte-size", _whole, "the older spelling of that"),
    _Flag("rate-limit", ["off", "execution_count"], "whether instances wait for resources"),
    _Flag("rate-limit-resource", _RESOURCE, "what the rate limiter hands out"),
    _Flag("host-policy", _SETTING, "a NUMA setting"),
    _Flag("buffer-manager-thread-count", _whole, "copying threads", "buffer_manager_thread_count"),
    _Flag("pinned-memory-pool-byte-size", _whole, "page-locked memory", "pinned_memory_pool_size"),
    _Flag("cuda-memory-pool-byte-size", _DEVICE_SIZE, "memory set aside on a GPU"),
    _Flag("cuda-virtual-address-size", _DEVICE_SIZE, "address space for growable memory"),
    _Flag("model-load-gpu-limit", _DEVICE_SHARE, "how full a GPU may get"),
    _Flag("enable-peer-access", _switch, "let GPUs read each other", "enable_peer_access"),
    _Flag(
        "min-supported-compute-capability",
        _amount,
        "older GPUs are left unused",
        "min_supported_compute_capability",
    ),
    _Flag("log-verbose", _level, "from 1 up, log everything", "log_verbose"),
    _Flag("log-info", _switch, "log progress (false)", "log_info"),
    _Flag("log-warning", _switch, "log warnings (true)", "log_warn"),
    _Flag("log-error", _switch, "log errors (true)", "log_error"),
    _Flag("log-format", ["default", "ISO8601"], "the form of timestamps"),
    _Flag("log-file", str, "a file to append the log to", "log_file"),
    _Flag("allow-metrics", _switch, "collect and serve metrics", "metrics"),
    _Flag("allow-gpu-metrics", _switch, "also those of GPUs", "gpu_metrics"),
    _Flag("allow-cpu-metrics", _switch, "also those of the host", "cpu_metrics"),
    _Flag("metrics-interval-ms", _amount, "between samples of those two"),
    _Flag("metrics-config", _ANY_SETTING, "such as summary_latencies=true"),
]
_ENDPOINT_FLAGS = [
    _Flag("frontend", ["tritonbind", "nvidia"], "nvidia uses the tritonfrontend package"),
    _Flag("host", str, "the address of all three ports (127.0.0.1)"),
    _Flag("allow-http", _switch, "serve HTTP"),
    _Flag("allow-grpc", _switch, "serve gRPC"),
    _Flag("http-port", _whole, "default: 8000; 0 asks for a free one", "http_port"),
    _Flag("grpc-port", _whole, "default: 8001", "grpc_port"),
    _Flag("metrics-port", _whole, "default: 8002", "metrics_port"),
    _Flag("http-address", str, "default: --host", "http_address"),
    _Flag("grpc-address", str, "default: --host", "grpc_address"),
    _Flag("metrics-address", str, "default: --http-address", "metrics_address"),
    _Flag("reuse-http-port", _switch, "let several servers share it", "reuse_http_port"),
    _Flag("reuse-grpc-port", _switch, "let several servers share it", "reuse_grpc_port"),
    _Flag("drain-delay-secs", _amount, "on SIGTERM, go on accepting for this long (0)"),
    _Flag("http-max-input-size", _whole, "bytes in a body or message (256 MiB)", "max_body_size"),
    _Flag("max-requests", _whole, "inference requests in flight (1024)", "max_requests"),
    _Flag("max-buffer-size", _whole, "bytes of all bodies and answers (1 GiB)", "max_buffer_size"),
    _Flag("allowed-host", _NAME, "a further name by which loopback may be reached; * is any"),
    _Flag(
        "cors-origin", _Form("ORIGIN", "(.+)"), "a web page that may use the HTTP port; * is any"
    ),
    _Flag("access-log", None, "print a line for each request"),
    _Flag("idle-timeout-secs", _amount, "before an idle connection closes (75)", "idle_timeout"),
    _Flag(
        "allow-load-overrides",
        None,
        "let a load bring a config or files, and so run the client's code",
        "allow_load_overrides",
    ),
    _Flag(
        "http-restricted-api", _RESTRICTION, "demand a header for some APIs; repeat for more keys"
    ),
    _Flag("grpc-restricted-protocol", _RESTRICTION, "likewise, as triton-grpc-protocol-HEADER"),
    *(
        flag
        for each in ("http", "grpc")
        for flag in (
            _Flag(f"{each}-use-ssl", _switch, "use TLS"),
            _Flag(f"{each}-use-ssl-mutual", _switch, "use TLS, and demand a client certificate"),
            _Flag(f"{each}-server-cert", str, "the certificate, as a PEM file"),
            _Flag(f"{each}-server-key", str, "its key"),
            _Flag(f"{each}-root-cert", str, "the authority that signs clients' certificates"),
            _Flag(
                f"{each}-header-forward-pattern",
                str,
                "headers that models get as parameters",
                f"{each}_header_forward_pattern",
            ),
        )
    ),
    _Flag("grpc-infer-response-compression-level", ["none", "low", "medium", "high"], "gzip"),
    _Flag("trace-config", _ANY_SETTING, "mode=opentelemetry, level, rate, opentelemetry,url"),
    *(_Flag(name, str, "the older spelling") for name in _TRACE_FLAGS),
    *(_Flag(f"allow-{each}", _off, "") for each in ("client-shm", "sagemaker", "vertex-ai")),
]
# With the names that grpcio has for them.
_GRPC_FLAGS = [
    _Flag(f"grpc-{name}", kind, f"sets grpc.{option}", f"grpc.{option}")
    for name, kind, option in (
        ("keepalive-time", _whole, "keepalive_time_ms"),
        ("keepalive-timeout", _whole, "keepalive_timeout_ms"),
        ("keepalive-permit-without-calls", _switch, "keepalive_permit_without_calls"),
        ("http2-max-pings-without-data", _whole, "http2.max_pings_without_data"),
        (
            "http2-min-recv-ping-interval-without-data",
            _whole,
            "http2.min_ping_interval_without_data_ms",
        ),
        ("http2-max-ping-strikes", _whole, "http2.max_ping_strikes"),
        ("max-connection-age", _whole, "max_connection_age_ms"),
        ("max-connection-age-grace", _whole, "max_connection_age_grace_ms"),
    )
]
# They tune parts of NVIDIA's program that tritonbind lacks, or that the flags above leave off.
_IDLE_FLAGS = [
    _Flag(name, str, "")
    for name in (
        "http-thread-count",
        "grpc-infer-thread-count",
        "grpc-infer-allocation-pool-size",
        "grpc-max-response-pool-size",
        "sagemaker-port",
        "sagemaker-safe-port-range",
        "sagemaker-thread-count",
        "vertex-ai-port",
        "vertex-ai-thread-count",
        "vertex-ai-default-model",
    )
]


class UsageError(Exception):
    """Flags that are wrong, alone or together."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


class Flags:
    """What a command line says. A flag that it lacks is absent from `given`."""

    def __init__(self, argv: Sequence[str], prog: str) -> None:
        parser = _parser(prog)
        parsed = vars(parser.parse_intermixed_args(_spelled_out(argv)))
        self.given: dict[str, Any] = {k: v for k, v in parsed.items() if v is not None}
        paths: list[str] = self.given.pop("repositories", [])
        self.files = [k for k in paths if k.lower().endswith(".py") and not os.path.isdir(k)]
        self.repositories = [path for path in paths if path not in self.files]
        self.repositories += [folder for (folder,) in self.given.pop("model-repository", [])]
        if not self.repositories and not self.files:
            raise UsageError("give a folder of models, or a Python file such as app.py")
        self.without_effect = [flag.name for flag in _IDLE_FLAGS if flag.name in self.given]
        for name, setting in _TRACE_FLAGS.items():
            if name in self.given:
                self.given.setdefault("trace-config", []).append((*setting, self.given[name]))
        if size := self.given.get("response-cache-byte-size"):
            self.given.setdefault("cache-config", []).append(("local", "size", str(size)))
        self.mode: str = self.given.get("model-control-mode", "none")
        self.reloads: bool = "reload" in self.given
        if self.reloads and self.mode == "poll":
            raise UsageError("--reload and --model-control-mode poll exclude each other")
        if "load-model" in self.given and self.mode != "explicit":
            raise UsageError("--load-model needs --model-control-mode explicit")

    def server_keywords(self) -> dict[str, Any]:
        get = self.given.get
        keywords = {
            "model_repository": self.repositories,
            "startup_models": [name for (name,) in get("load-model", [])],
            "exit_on_error": not self.reloads,
            # Each of the server's switches also turns on the graver levels.
            "log_warn": get("log-error", True),
            "log_error": True,
            "log_format": get("log-format", "default").lower(),
            "metrics_interval": int(get("metrics-interval-ms", 2000)),
            "rate_limiter_mode": "off" if get("rate-limit", "off") == "off" else "exec_count",
            "rate_limiter_resources": [
                RateLimiterResource(name, int(count), int(device or -1))
                for name, count, device in get("rate-limit-resource", [])
            ],
            "model_load_device_limits": [
                ModelLoadDeviceLimit("gpu", int(device), float(share))
                for device, share in get("model-load-gpu-limit", [])
            ],
            "cuda_memory_pool_sizes": self._sizes("cuda-memory-pool-byte-size"),
            "cuda_virtual_address_sizes": self._sizes("cuda-virtual-address-size"),
            "backend_configuration": self._settings("backend-config"),
            "cache_config": self._settings("cache-config"),
            "host_policies": self._settings("host-policy"),
            "metrics_configuration": self._settings("metrics-config"),
            **self._as_they_are(_SERVER_FLAGS),
        }
        if self.reloads and self.mode == "none":
            keywords.update(model_control_mode="explicit", startup_models=["*"])
        return keywords

    def endpoint_keywords(self) -> dict[str, Any]:
        get = self.given.get
        keywords = self._as_they_are(_ENDPOINT_FLAGS)
        keywords["model_control"] = self.mode == "explicit"
        keywords["allowed_hosts"] = [name for (name,) in get("allowed-host", [])]
        keywords["cors_origins"] = [origin for (origin,) in get("cors-origin", [])]
        for each, port in (("http", 8000), ("grpc", 8001), ("metrics", 8002)):
            port = get(f"{each}-port", port)
            keywords[f"{each}_port"] = port if get(f"allow-{each}", True) else None
        keywords.setdefault("http_address", get("host", "127.0.0.1"))
        keywords.setdefault("grpc_address", get("host", "127.0.0.1"))
        keywords.setdefault("metrics_address", keywords["http_address"])
        for each, flag in (("http", "http-restricted-api"), ("grpc", "grpc-restricted-protocol")):
            keywords[f"{each}_restricted"] = self._restrictions(flag)
            keywords[f"{each}_tls"] = self._tls(each)
        if get("grpc-infer-response-compression-level", "none") != "none":
            keywords["grpc_compression"] = "gzip"
        # To NVIDIA's program an age of 0 is no limit.
        options = self._as_they_are(_GRPC_FLAGS).items()
        keywords["grpc_options"] = {k: int(v) for k, v in options if v or "_age" not in k}
        return keywords

    def _as_they_are(self, flags: list[_Flag]) -> dict[str, Any]:
        return {f.keyword: self.given[f.name] for f in flags if f.keyword and f.name in self.given}

    def _sizes(self, flag: str) -> dict[int, int]:
        return {int(device): int(size) for device, size in self.given.get(flag, [])}

    def _settings(self, flag: str) -> dict[str, dict[str, str]]:
        settings: dict[str, dict[str, str]] = {}
        for group, name, value in self.given.get(flag, []):
            settings.setdefault(group, {})[name] = value
        return settings

    def _restrictions(self, flag: str) -> dict[str, tuple[str, list[str]]]:
        restrictions: dict[str, tuple[str, list[str]]] = {}
        for groups, header, secret in self.given.get(flag, []):
            for group in groups.split(","):
                name, secrets = restrictions.setdefault(group, (header, []))
                if name.lower() != header.lower():
                    raise UsageError(f"--{flag} names {group!r} twice, with two headers")
                secrets.append(secret)
        return restrictions

    def _tls(self, protocol: str) -> tuple[str, str, str | None] | None:
        names = ("use-ssl", "use-ssl-mutual", "server-cert", "server-key", "root-cert")
        is_on, is_mutual, certificate, key, root = (
            self.given.get(f"{protocol}-{n}") for n in names
        )
        if not is_on and not is_mutual:
            if is_on is None and (certificate or key):
                raise UsageError(f"a certificate is of no use without --{protocol}-use-ssl true")
            return None
        if not certificate or not key:
            raise UsageError(f"TLS needs --{protocol}-server-cert and --{protocol}-server-key")
        if is_mutual and not root:
            raise UsageError(f"--{protocol}-use-ssl-mutual needs --{protocol}-root-cert")
        return certificate, key, root if is_mutual else None


_GROUPS = {
    "models": _SERVER_FLAGS,
    "endpoints": _ENDPOINT_FLAGS,
    "gRPC connections": _GRPC_FLAGS,
    "accepted, with no effect": _IDLE_FLAGS,
}
_ALIASES = {"model-repository": ["--model-store"]}
_KNOWN = {"--help", "--model-store", *(f"--{f.name}" for each in _GROUPS.values() for f in each)}


def _spelled_out(argv: Sequence[str]) -> list[str]:
    """As in NVIDIA's program, the start of a flag stands for it, if no other begins so."""
    end = argv.index("--") if "--" in argv else len(argv)
    arguments, unknown = list(argv), []
    for place, argument in enumerate(argv[:end]):
        name, equals, value = argument.partition("=")
        if not name.startswith("--") or name in _KNOWN:
            continue
        # Left to argparse, the value of an unknown flag would pass for a repository.
        if not (meant := sorted(each for each in _KNOWN if each.startswith(name))):
            unknown.append(name)
        elif len(meant) > 1:
            raise UsageError(f"{name} may be {' or '.join(meant)}")
        else:
            arguments[place] = meant[0] + equals + value
    if unknown:
        raise UsageError(f"tritonbind does not support {', '.join(dict.fromkeys(unknown))}")
    return arguments


def _choice(choices: list[str]) -> Callable[[str], str]:
    """In any letter case."""
    return lambda text: next((each for each in choices if each.lower() == text.lower()), text)


def _parser(prog: str) -> _Parser:
    parser = _Parser(
        prog,
        usage="%(prog)s [APP.py ...] [REPOSITORY ...] [FLAG ...]",
        description=_DESCRIPTION,
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument(
        "repositories",
        metavar="REPOSITORY",
        nargs="*",
        help="a folder of models, or a Python file with @tritonbind.model",
    )
    for title, flags in _GROUPS.items():
        group = parser.add_argument_group(title)
        for name, kind, text, _ in flags:
            how: dict[str, Any]
            if kind is None:
                how = {"action": "store_const", "const": True}
            elif isinstance(kind, list):
                how = {"choices": kind, "type": _choice(kind)}
            elif isinstance(kind, _Form):
                how = {"action": "append", "type": kind.parse, "metavar": kind.shown}
            else:
                how = {"type": kind, "metavar": _METAVARS.get(kind, "TEXT")}
            group.add_argument(f"--{name}", *_ALIASES.get(name, ()), dest=name, help=text, **how)
    return parser
