"""The same file under other circumstances, held as the declarations that differ."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

_Facts = TypeVar("_Facts", bound="DataclassInstance")

# The fields of a snapshot or a schema that list declarations.
KINDS = (
    "handles",
    "enums",
    "callbacks",
    "functions",
    "constants",
    "typedefs",
    "structs",
    "opaque",
    "messages",
    "services",
    "unread",
)


@dataclass(frozen=True)
class Variant(Generic[_Facts]):
    """`labels` are macros or releases. `changed` has only what is new or different with them."""

    labels: tuple[str, ...]
    changed: _Facts
    absent: tuple[str, ...] = ()

    @classmethod
    def between(cls, base: _Facts, other: _Facts, labels: tuple[str, ...]) -> Variant[_Facts]:
        """The variant that turns `base` into `other`."""
        before, after = declarations(base), declarations(other)
        changed: dict[str, Any] = {
            kind: tuple(sorted((it for it in listed if before.get(name_of(it)) != it), key=name_of))
            for kind, listed in _lists(other).items()
        }
        return cls(labels, replace(other, **changed), tuple(sorted(before.keys() - after.keys())))

    def applied_to(self, base: _Facts) -> _Facts:
        """The whole of the other file. What differs comes last in each list."""
        gone, changed = {*self.absent, *declarations(self.changed)}, _lists(self.changed)
        whole: dict[str, Any] = {
            kind: (*(each for each in listed if name_of(each) not in gone), *changed[kind])
            for kind, listed in _lists(base).items()
        }
        return replace(self.changed, **whole)


def declarations(facts: DataclassInstance) -> dict[str, object]:
    """Every top-level declaration, by name."""
    return {name_of(each): each for listed in _lists(facts).values() for each in listed}


def name_of(declaration: Any) -> str:
    """A handle is only its name."""
    return declaration if isinstance(declaration, str) else str(declaration.name)


def _lists(facts: DataclassInstance) -> dict[str, tuple[object, ...]]:
    return {kind: listed for kind, listed in vars(facts).items() if kind in KINDS}
