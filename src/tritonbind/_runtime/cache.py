"""The user's cache, and the wheel that it holds."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

_LAYOUT_VERSION = "v1"


def cache_root() -> Path:
    configured = os.environ.get("XDG_CACHE_HOME", "")
    base = configured if os.path.isabs(configured) else os.path.expanduser("~/.cache")
    return Path(base, "tritonbind", _LAYOUT_VERSION)


class Wheel(NamedTuple):
    """A release of NVIDIA's `nvidia-pytriton` wheel."""

    version: str
    sha256: Mapping[str, str]
    """Keyed by machine, as `uname -m` names it."""

    @property
    def requirement(self) -> str:
        return f"nvidia-pytriton=={self.version}"

    @property
    def directory(self) -> Path:
        """Where it is unpacked. Machines of two kinds can share a home."""
        return cache_root() / "runtimes" / f"nvidia-pytriton-{self.version}-{os.uname().machine}"


PINNED_WHEEL = Wheel(
    "0.7.0",
    {
        "x86_64": "21f063ff93bb426d0c06b7a55e7eb9efcfe62c0dddd9a908e9877e18710128df",
        "aarch64": "f99e07ee56fe065337453956afba17d2673e02ec6a632c3de26ce6e7b32a0898",
    },
)
