"""The docstring of a function: what an editor shows on hover."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Mapping

from ..facts.snapshot import OLDEST_RELEASE, Function
from ..rules.rule_file import FunctionRule, Rules
from .crossing import constructs
from .model import Binding, Class, Keyword
from .naming import sentence, snake_case, unprefixed
from .parameters import ERROR
from .wrappers import WrapperWriter

_WIDTH = 88


class Docstring:
    """Words come from a function's rule, then the glossary. The rest follows from the wrapper."""

    def __init__(self, name: str, rule: FunctionRule, rules: Rules, binding: Binding) -> None:
        self._name = name
        self._subject = unprefixed(name)
        self._rule = rule
        self._glossary = rules.glossary
        self._binding = binding
        self._facts = [rule.ownership] if rule.ownership else []
        self._arguments: dict[str, str] = {}
        self._results: dict[str, str] = {"": rule.returns} if rule.returns else {}
        self._refusals: list[str] = []
        self._errors = dict(rule.raises)
        self._can_fail = False
        self.deprecated = rule.deprecated

    def of_function(self, function: Function, owner: Class | None, setter: Function | None) -> None:
        """Add what the declaration says."""
        self._subject = self._subject.removeprefix(owner.name if owner else "") or self._subject
        added = f", added in {function.since}" if function.since else ""
        calls = [f"Calls ``{function.name}``{added}."]
        self._facts[:0] = calls + ([f"Assigning calls ``{setter.name}``."] if setter else [])
        if owner and not constructs(function) and function.returns != f"{owner.c_name}*":
            self._refusals.append(f"This {owner.name} is closed.")
        if (function.since or "") > OLDEST_RELEASE:
            self._raises("UnsupportedError", f"The Triton library predates {function.since}.")
        if function.deprecated and not self.deprecated:
            self.deprecated = "Triton may remove it."
        self._can_fail = function.returns == ERROR and not self._rule.copy

    def of_wrapper(self, writer: WrapperWriter, *, is_property: bool) -> None:
        """Add what the generated code does."""
        self.of_keywords(writer.keywords, writer.closure.lifetimes())
        refusals = {
            "text": "`{}` has a NUL character.",
            "flags": "`{}` has an unknown bit.",
            "memory": "`{}` does not fit its description.",
            "lease": "`{}` is closed.",
            "handles": "One of `{}` is closed.",
        }
        for part in writer.parts:
            if part.keyword and part.kind in refusals:
                self._refusals.append(refusals[part.kind].format(part.keyword.name))
        if writer.is_edit:
            self._refusals.append("The request is in flight.")
        # The summary of a property is that of its value.
        if not self._results and not is_property:
            self._results = {name: self._explain(name) for name in writer.results}

    def of_keywords(self, keywords: Iterable[Keyword], notes: Mapping[str, str]) -> None:
        """Explain each parameter."""
        callbacks = {each.name: each.doc for each in self._binding.callbacks.values()}
        for keyword in keywords:
            how = callbacks.get(re.split(r"\W", keyword.annotation)[0])
            parts = self._explain(keyword.name), how, notes.get(keyword.name)
            self._arguments[keyword.name] = " ".join(filter(None, parts))

    def lines(self, *, blocking: bool) -> tuple[str, ...]:
        """The finished text."""
        if not self._rule.summary:
            self._binding.unexplained.append(self._name)
        facts = [f"Deprecated. {self.deprecated}"] if self.deprecated else []
        facts += self._facts + ["May block, and releases the GIL."] * blocking
        if self._refusals:
            self._raises("InvalidArgumentError", " ".join(self._refusals))
        if self._can_fail:
            failure = "any other failure" if self._errors else "a failure"
            self._errors.setdefault("TritonError", f"Triton reported {failure}.")
        results = self._results
        if len(results) == 1:
            results = {"": "".join(results.values())}
        return (
            self._rule.summary or sentence(snake_case(self._subject)),
            *(["", *facts] if facts else []),
            *_section("Args", self._arguments),
            *_section("Returns", results),
            *_section("Raises", self._errors),
        )

    def _raises(self, error: str, when: str) -> None:
        self._errors[error] = f"{self._errors.get(error, '')} {when}".lstrip()

    def _explain(self, name: str) -> str:
        if words := self._rule.args.get(name) or self._glossary.get(name):
            return words
        self._binding.unexplained.append(f"{self._name}: {name}")
        return sentence(name)


def _section(heading: str, entries: Mapping[str, str]) -> list[str]:
    lines = ["", f"{heading}:"] if entries else []
    for name, words in entries.items():
        text, hanging = (f"{name}: {words}", " " * 8) if name else (words, " " * 4)
        lines += textwrap.wrap(
            text, _WIDTH, initial_indent=" " * 4, subsequent_indent=hanging, break_on_hyphens=False
        )
    return lines
