"""Find Triton's interface files, and give each to its parser."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from ..errors import CodegenError
from ..facts.source import Source


def parse(path: Path) -> Source:
    """Parse a header or a .proto file. Only the compiler that it needs is imported."""
    if path.suffix == ".proto":
        from . import proto

        return Source(proto.parse(path))
    from . import header

    return header.parse(path)


def expand(paths: Iterable[Path], names: Collection[str]) -> Iterator[Path]:
    """Replace each folder with the files below it that have one of these names."""
    for path in paths:
        if not path.is_dir():
            yield path
        elif found := sorted(each for each in path.rglob("*") if each.name in names):
            yield from found
        else:
            raise CodegenError(f"{path}: the folder has none of {', '.join(names)}")
