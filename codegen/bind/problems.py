"""What keeps a declaration from being bound, and the rule that would put it right."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NoReturn

from ..errors import CodegenError
from ..rules.edits import Edit
from .naming import snake_case, unprefixed


@dataclass(frozen=True)
class Problem:
    """`is_safe` says that the edit cannot lead to a crash, even if it is the wrong choice."""

    text: str
    edit: Edit | None = None
    is_safe: bool = False


class RuleNeededError(CodegenError):
    """Stops the work on one declaration."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.text)
        self.problem = problem


def demand(
    section: str, name: str, text: str, values: Mapping[str, object], *, is_safe: bool = False
) -> NoReturn:
    """Ask for `values` in the rule of a declaration."""
    raise RuleNeededError(Problem(f"{name}: {text}", Edit((section, name), values), is_safe))


def demand_cpp(function: str, text: str) -> NoReturn:
    """Ask for a hand-written wrapper."""
    values = {"hand_written": snake_case(unprefixed(function)), "signature": "() -> None"}
    demand("functions", function, f"{text}; write it in C++, or skip it with reached_by", values)


def stale(text: str, *path: str, is_safe: bool = True) -> Problem:
    """A rule that matches nothing."""
    return Problem(text, Edit(path), is_safe)


@contextlib.contextmanager
def collecting(problems: list[Problem]) -> Iterator[None]:
    """Note what stops one declaration, and go on with the next."""
    try:
        yield
    except RuleNeededError as error:
        problems.append(error.problem)
    except CodegenError as error:
        problems.append(Problem(str(error)))
