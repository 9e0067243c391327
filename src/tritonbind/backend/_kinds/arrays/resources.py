"""This process's share of the machine. A model's library would take all of it."""

import contextlib
import ctypes
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ....capi import UnavailableError

_GROUPS = Path("/sys/fs/cgroup")
_WAIT_POLICY = "OMP_WAIT_POLICY"
_importing = threading.RLock()


def import_library(name: str, requirement: str) -> Any:
    """Import a library that runs models, so that its OpenMP threads sleep when they have no work.

    OpenMP reads its variable once, as it is loaded. Child processes are not meant to inherit it.
    """
    with _importing:
        is_ours = _WAIT_POLICY not in os.environ
        os.environ.setdefault(_WAIT_POLICY, "PASSIVE")
        try:
            return __import__(name)
        except (ImportError, OSError) as error:
            raise UnavailableError(
                f"the model needs the {name} package ({error}): pip install {requirement}"
            ) from None
        finally:
            if is_ours:
                del os.environ[_WAIT_POLICY]


def usable_cores() -> int:
    """The physical cores of our CPU set, or as many as the quota keeps busy."""
    cores = {_core_of(cpu) for cpu in os.sched_getaffinity(0)}
    return max(1, int(min([len(cores), *quotas(_GROUPS, _text(Path("/proc/self/cgroup")))])))


def quotas(root: Path, memberships: str) -> Iterator[float]:
    """In cores, for each control group that we are in, and for those above it."""
    for line in memberships.splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # A container may see its own group as the root, under the host's name for it.
        for group in (Path(name), *Path(name).parents):
            folder = root / controllers / group.relative_to("/")
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            limit = " ".join(_text(folder / file) for file in files).split()
            if len(limit) == 2 and limit[0].isdigit():
                yield int(limit[0]) / int(limit[1])


def return_free_memory() -> None:
    """glibc keeps what many threads have freed, and each load may run on another."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


def _core_of(cpu: int) -> str:
    return _text(Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")) or str(
        cpu
    )


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
