"""Tries a model's file in a process of its own.

The libraries' parsers are native code that trusts its input. On a damaged file they may crash,
loop, take all memory, or build a tree that a later request never leaves.
"""

import hashlib
import os
import re
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy

from ....capi import InvalidArgumentError
from .forests import Options, Tree, blank_row, format_of

# The memory and processor time that a load may take, far above what a sound file needs.
_SPARE_BYTES, _BYTES_A_BYTE = 1 << 30, 100
_SPARE_SECONDS, _SECONDS_A_BYTE = 5, 2e-6
_REFUSED = 3
_NATIVE_PREFIX = re.compile(r"\[[\d:]+\] \S+:\d+: ")
_passed: set[bytes] = set()


def require_sound(data: bytes) -> None:
    """Raise unless it is safe to load this file here."""
    if (digest := hashlib.sha256(data).digest()) in _passed:
        return
    ended = subprocess.run(
        [sys.executable, "-m", __name__],
        input=data,
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        cwd="/",
        start_new_session=True,
    )
    if ended.returncode == 0:
        return _passed.add(digest)
    said = ended.stdout if ended.returncode == _REFUSED else ended.stderr
    lines = said.decode(errors="replace").strip().splitlines() or ["no message"]
    if ended.returncode < 0:
        raise InvalidArgumentError(
            _damaged(f"its reader ended: {signal.strsignal(-ended.returncode)}")
        )
    raise InvalidArgumentError(lines[-1])


def _damaged(cause: str) -> str:
    return f"it is damaged, or in a format that is not known here ({cause}): copy or save it again"


def _check_tree(tree: Tree, features: int) -> None:
    """No walk from the root can loop if each node has at most one parent, and the root has none."""
    left, right, feature = (numpy.asarray(each, numpy.int64) for each in tree)
    splits = left != -1
    children, used = numpy.concatenate([left[splits], right[splits]]), feature[splits]
    is_inside = (children > 0) & (children < len(left))
    if not is_inside.all() or len(numpy.unique(children)) < len(children):
        raise ValueError("the nodes of a tree do not form one")
    if ((used < 0) | (used >= features)).any():
        raise ValueError(f"a tree reads a column beyond the model's {features}")


def _limit(kind: int, most: float) -> None:
    soft, hard = resource.getrlimit(kind)
    if soft == resource.RLIM_INFINITY or most < soft:
        resource.setrlimit(kind, (int(most), hard))


def _try(data: bytes) -> None:
    kind = format_of(data)
    # The libraries import these if they can, which takes longer than all else here.
    sys.modules.update(dict.fromkeys(["pandas", "sklearn"]))  # type: ignore[arg-type]
    kind.library()
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    _limit(resource.RLIMIT_AS, mapped + _SPARE_BYTES + _BYTES_A_BYTE * len(data))
    _limit(resource.RLIMIT_CPU, time.process_time() + _SPARE_SECONDS + _SECONDS_A_BYTE * len(data))
    _limit(resource.RLIMIT_CORE, 0)
    forest = kind(data, Options())
    for tree in forest.trees():
        _check_tree(tree, forest.features)
    forest.predict(blank_row(forest))


if __name__ == "__main__":
    try:
        _try(sys.stdin.buffer.read())
    except Exception as error:
        cause = _NATIVE_PREFIX.sub("", str(error).strip().partition("\n")[0]) or repr(error)
        print(f"\n{error if isinstance(error, InvalidArgumentError) else _damaged(cause)}")
        sys.exit(_REFUSED)
