"""What keeps a declaration from being bound, and the rule that would put it right."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NoReturn

from ..errors import CodegenError
from ..rules.edits import Edit
from .naming import snake_case, unprefixed


@dataclass(frozen=True)
class Problem:
    """`is_safe` says that the edit cannot lead to a crash, even if it is the wrong choice.

    With a `subject`, only that declaration has to wait. Without, a rule is wrong and all stops.
    """

    text: str
    edit: Edit | None = None
    is_safe: bool = False
    subject: str | None = None

    @property
    def sentence(self) -> str:
        """The text, less the name of the declaration that it begins with."""
        return as_sentence(self.text)


def as_sentence(text: str) -> str:
    """`NAME: it is new` is `It is new.`"""
    words = text.partition(": ")[2] or text
    return f"{words[0].upper()}{words[1:]}."


class RuleNeededError(CodegenError):
    """Stops the work on one declaration."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.text)
        self.problem = problem


def demand(
    section: str, name: str, text: str, values: Mapping[str, object], *, is_safe: bool = False
) -> NoReturn:
    """Ask for `values` in the rule of a declaration."""
    raise RuleNeededError(Problem(f"{name}: {text}", Edit((section, name), values), is_safe, name))


def demand_cpp(function: str, text: str) -> NoReturn:
    """Ask for a hand-written wrapper."""
    values = {"hand_written": snake_case(unprefixed(function)), "signature": "() -> None"}
    demand("functions", function, f"{text}; write it in C++, or name it under left_out", values)


def leaving_out(name: str, text: str, *, is_safe: bool = False) -> Problem:
    """Propose that Python does without a declaration."""
    reason = as_sentence(f"{name}: {re.split('[:;] ', text)[0]}")
    return Problem(f"{name}: {text}", Edit(("left_out", name), {"reason": reason}), is_safe, name)


def demand_decision(name: str, text: str) -> NoReturn:
    """Ask about a declaration for which no rule is evident, but for leaving it out."""
    raise RuleNeededError(leaving_out(name, text))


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
