"""Links NVIDIA's `tritonfrontend` to the core of this process.

Some of its wheels bundle Triton's link stub, whose functions do nothing. Opening the core with
`RTLD_GLOBAL` would override the stub, but also give every later library the core's old OpenSSL.
"""

import ctypes
import os
import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder
from pathlib import Path

from .compose import compose
from .loader import current

_PACKAGE = "tritonfrontend"
_EXTENSION = f"{_PACKAGE}._c.tritonfrontend_bindings"


class _Linker:
    """A finder that finds nothing, but acts just before the extension is imported."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> None:
        if name == _EXTENSION and (spec := PathFinder.find_spec(name, path)) and spec.origin:
            _open_beside_the_core(Path(spec.origin).absolute())


def link_on_import() -> None:
    if _Linker not in sys.meta_path:
        sys.meta_path.insert(0, _Linker)


def _open_beside_the_core(extension: Path) -> None:
    """Open it through a copy of its wheel in links, where the stub's name leads to the core.

    The loader knows a file by its inode, so Python's import then gets this same library.
    """
    core, site = current().library, extension.parents[2]
    links = {
        os.fspath(file.relative_to(site)): core if "libtritonserver" in file.name else file
        for file in (extension, *site.glob(f"{_PACKAGE}.libs/*"))
    }
    try:
        ctypes.CDLL(os.fspath(compose(links) / extension.relative_to(site)))
    except OSError as error:
        raise ImportError(str(error), name=_EXTENSION) from None
