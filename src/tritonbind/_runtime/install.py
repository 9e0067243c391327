"""Fetches NVIDIA's wheel and unpacks the parts that run Triton into the cache."""

import contextlib
import fcntl
import hashlib
import importlib.util
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

from .cache import PINNED_WHEEL, Wheel
from .errors import RuntimeSetupError
from .layout import WHEEL_LIBRARIES, WHEEL_ROOT, core_in_wheel

Report = Callable[[str], object]

_MINIMUM_GLIBC = (2, 35)
# The loader opens the library in `backends` for its run path.
_KEPT_FOLDERS = f"{WHEEL_LIBRARIES}/", f"{WHEEL_ROOT}/backends/", f"{WHEEL_ROOT}/caches/"


def install(
    wheel: Wheel = PINNED_WHEEL,
    *,
    file: Path | None = None,
    force: bool = False,
    report: Report = lambda message: None,
) -> Path:
    """Put `wheel` in the cache, unless it is there, and return the path of its core.

    It comes from `file`, else from the index that pip is configured with. The runtime appears in
    one rename, so a reader never sees part of one.
    """
    target = wheel.directory
    if not force and (core := core_in_wheel(target)):
        report(f"{wheel.requirement} is already installed")
        return core
    _check_platform(wheel)
    try:
        with _locked(target, report):
            if force or not core_in_wheel(target):
                _install_locked(wheel, file, report)
    except OSError as error:
        raise RuntimeSetupError(f"cannot install {wheel.requirement}: {error}") from error
    core = core_in_wheel(target)
    if core is None:
        raise RuntimeSetupError(f"{wheel.requirement} holds no Triton library")
    return core


def _check_platform(wheel: Wheel) -> None:
    machine = os.uname().machine
    libc, version = platform.libc_ver()
    recent = libc == "glibc" and tuple(map(int, version.split(".")[:2])) >= _MINIMUM_GLIBC
    if machine not in wheel.sha256 or not recent:
        raise RuntimeSetupError(
            f"{wheel.requirement} needs Linux on {' or '.join(wheel.sha256)} with glibc "
            + "{}.{} or later".format(*_MINIMUM_GLIBC)
            + f"; this is {machine} with {libc or 'another C library'} {version}".rstrip()
        )


@contextlib.contextmanager
def _locked(target: Path, report: Report) -> Iterator[None]:
    target.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{target}.lock", "a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            report("Waiting for another installation to end")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _install_locked(wheel: Wheel, file: Path | None, report: Report) -> None:
    target = wheel.directory
    prefix = f"{target.name}.partial-"
    for abandoned in target.parent.glob(f"{prefix}*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=target.parent) as name:
        staging = Path(name)
        if file is None:
            report(f"Downloading {wheel.requirement}")
            file = _download(wheel, staging)
        _unpack(wheel, file, staging / "new", report)
        if target.exists():
            target.rename(staging / "old")
        (staging / "new").rename(target)
    report(f"Installed {wheel.requirement}")


def _pip_command() -> list[str]:
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    if program := shutil.which("pip3") or shutil.which("pip"):
        return [program]
    raise RuntimeSetupError(
        "the download needs pip: run `python -m ensurepip`, or pass NVIDIA's wheel with --file"
    )


def _download(wheel: Wheel, folder: Path) -> Path:
    tag = "manylinux_{}_{}_{}".format(*_MINIMUM_GLIBC, os.uname().machine)
    options = ["--no-deps", "--only-binary=:all:", "--ignore-requires-python", "--platform", tag]
    command = [*_pip_command(), "download", *options, "--dest", str(folder), wheel.requirement]
    # pip's progress goes to standard error, where ours goes.
    status = subprocess.run(command, stdout=2, check=False).returncode
    file = next(folder.glob("*.whl"), None)
    if status != 0 or file is None:
        raise RuntimeSetupError(
            f"pip could not download {wheel.requirement} (exit status {status}). "
            "Check its index settings, or pass the wheel with --file."
        )
    return file


def _unpack(wheel: Wheel, file: Path, folder: Path, report: Report) -> None:
    # One open file serves both steps, so what is unpacked is what was checked.
    with open(file, "rb") as stream:
        report(f"Checking {file.name}")
        digest = hashlib.sha256()
        while chunk := stream.read(1 << 20):
            digest.update(chunk)
        expected = wheel.sha256[os.uname().machine]
        if digest.hexdigest() != expected:
            raise RuntimeSetupError(
                f"{file.name} is not NVIDIA's {wheel.requirement} for {os.uname().machine}: "
                f"its SHA-256 is {digest.hexdigest()}, not {expected}"
            )
        with zipfile.ZipFile(stream) as archive:
            members = [member for member in archive.infolist() if _is_kept(member.filename)]
            report(f"Unpacking {sum(member.file_size for member in members) / 1e6:.0f} MB")
            archive.extractall(folder, members)


def _is_kept(name: str) -> bool:
    return name.startswith(_KEPT_FOLDERS) or name.endswith("/LICENSE")
