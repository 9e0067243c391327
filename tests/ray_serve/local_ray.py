"""A Ray that talks to nothing but loopback."""

import contextlib
import fcntl
import os
import socket
import struct
import tempfile
from pathlib import Path
from types import ModuleType
from typing import NamedTuple
from unittest import mock

from tritonbind import _runtime

_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1


class LocalRay(NamedTuple):
    serve: ModuleType
    http_port: int


@contextlib.contextmanager
def local_ray():
    """Start Ray and Serve. Ray reads its settings on import, so import it only inside this."""
    interfaces = [name for _, name in socket.if_nameindex()]
    assert interfaces == ["lo"], f"Ray needs a namespace with only loopback, not {interfaces}"
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))

    # Ray puts Unix sockets here, so the path must be short.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as home:
        # Without this file, Ray asks the clouds' metadata services, even with statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        settings = {
            "HOME": home,
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
            "TRITONBIND_LIBRARY": str(_runtime.locate().library),
            "RAY_USAGE_STATS_ENABLED": "0",
            # Despite its name, this is what makes Ray choose loopback on Linux too.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "no_proxy": "*",
        }
        with mock.patch.dict(os.environ, settings):
            import ray
            from ray import serve

            ray.init(
                address="local",
                num_cpus=4,
                num_gpus=0,
                resources={"TPU": 0},  # A detected TPU is looked up in the cloud's metadata.
                object_store_memory=100 << 20,
                include_dashboard=False,
                _node_ip_address="127.0.0.1",
                _temp_dir=home,
            )
            try:
                with socket.create_server(("127.0.0.1", 0)) as probe:
                    http_port = probe.getsockname()[1]
                serve.start(http_options={"host": "127.0.0.1", "port": http_port})
                yield LocalRay(serve, http_port)
            finally:
                try:
                    serve.shutdown()
                finally:
                    ray.shutdown()
