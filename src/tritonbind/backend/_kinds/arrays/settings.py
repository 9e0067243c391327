"""Reads the settings that NVIDIA's backends define."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from .... import capi
from .config import Config

_TRUTHS = {"1": True, "true": True, "on": True, "0": False, "false": False, "off": False}
_INT32_MAX = 2**31 - 1


class Settings(NamedTuple):
    """Text by name: a model's parameters, or those that the server gives the backend."""

    values: Mapping[str, str]

    @staticmethod
    def of(config: Config) -> Settings:
        return Settings({key: each["string_value"] for key, each in config["parameters"].items()})

    def integer(self, key: str, default: int, largest: int = _INT32_MAX) -> int:
        """As with NVIDIA's backend, a negative number means none."""
        text = self.values.get(key, str(default))
        try:
            if int(text) <= largest:
                return max(int(text), 0)
        except ValueError:
            pass
        raise capi.InvalidArgumentError(f"{key} must be an integer up to {largest}, not {text!r}")

    def number(self, key: str, default: float) -> float:
        text = self.values.get(key, str(default))
        try:
            return float(text)
        except ValueError:
            raise capi.InvalidArgumentError(f"{key} must be a number, not {text!r}") from None

    def truth(self, key: str, default: bool) -> bool:
        text = self.values.get(key, str(default))
        if text.lower() not in _TRUTHS:
            raise capi.InvalidArgumentError(f"{key} must be 0, 1, false or true, not {text!r}")
        return _TRUTHS[text.lower()]
