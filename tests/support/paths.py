"""The checkout, and things built once and kept under build/."""

import fcntl
import hashlib
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
_BUILT = ROOT / "build" / "tests"


def built_once(name, key, build):
    """Return the directory that `build(directory)` filled; it runs again when `key` changes."""
    target = _BUILT / f"{name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:12]}"
    if not target.exists():
        _BUILT.mkdir(parents=True, exist_ok=True)
        with open(_BUILT / f"{name}.lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not target.exists():
                with tempfile.TemporaryDirectory(dir=_BUILT) as staging:
                    draft = Path(staging, name)
                    draft.mkdir()
                    build(draft)
                    draft.rename(target)
    return target
