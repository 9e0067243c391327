"""Model configurations, as dictionaries and during auto-completion."""

import json
from collections.abc import Mapping
from typing import Any

from . import MaybeNone


class ModelConfig:
    """What `auto_complete_config` fills in. A conflict with `config.pbtxt` is a ValueError."""

    def __init__(self, model_config: str) -> None:
        # Models in the wild reach for this attribute by name.
        self._model_config: dict[str, Any] = json.loads(model_config)

    def as_dict(self) -> dict[str, Any]:
        """The configuration itself, not a copy."""
        return self._model_config

    def set_max_batch_size(self, max_batch_size: int) -> None:
        """Set the largest batch. It must be at least what the configuration has."""
        configured = self._model_config.get("max_batch_size", 0)
        if configured > max_batch_size:
            raise self._conflict("max_batch_size", max_batch_size, configured)
        self._model_config["max_batch_size"] = max_batch_size

    def set_dynamic_batching(self) -> None:
        """Turn on dynamic batching, unless the configuration has another scheduler."""
        for scheduler in ("sequence_batching", "ensemble_scheduling"):
            if scheduler in self._model_config:
                raise self._conflict("the scheduler", "dynamic_batching", scheduler)
        self._model_config.setdefault("dynamic_batching", {})

    def add_input(self, input: Mapping[str, Any]) -> None:
        """Add or complete an input: `name`, `data_type`, `dims` and perhaps `optional`."""
        self._add("input", input, ("name", "data_type", "dims", "optional"))

    def add_output(self, output: Mapping[str, Any]) -> None:
        """Add or complete an output: `name`, `data_type` and `dims`."""
        self._add("output", output, ("name", "data_type", "dims"))

    def set_model_transaction_policy(self, transaction_policy_dict: Mapping[str, bool]) -> None:
        """Say whether the model is `decoupled`."""
        self._require_known("the transaction policy", transaction_policy_dict, ("decoupled",))
        policy = self._model_config.setdefault("model_transaction_policy", {})
        for key, value in transaction_policy_dict.items():
            if policy.setdefault(key, value) != value:
                raise self._conflict(key, value, policy[key])

    def _add(self, kind: str, tensor: Mapping[str, Any], allowed: tuple[str, ...]) -> None:
        what = f"{kind} {tensor['name']!r}" if "name" in tensor else f"an {kind}"
        self._require_known(what, tensor, allowed)
        for key in ("name", "data_type", "dims"):
            if key not in tensor:
                raise self._error(f"gives {what} no {key!r}")
        configured = _by_name(self._model_config, kind, tensor["name"])
        if configured is None:
            self._model_config.setdefault(kind, []).append(dict(tensor))
            return
        given = {**tensor, "dims": list(tensor["dims"])}
        for key, value in given.items():
            if configured.get(key, value) not in (value, "TYPE_INVALID", []):
                raise self._conflict(f"{key} of {what}", value, configured[key])
        configured.update(given)

    def _require_known(self, what: str, given: Mapping[str, Any], allowed: tuple[str, ...]) -> None:
        for key in given:
            if key not in allowed:
                raise self._error(f"gives {what} {key!r}, but may set only {', '.join(allowed)}")

    def _conflict(self, what: str, wanted: object, configured: object) -> ValueError:
        return self._error(f"sets {what} to {wanted}, but the configuration has {configured}")

    def _error(self, fault: str) -> ValueError:
        return ValueError(f"auto_complete_config of {self._model_config.get('name')!r} {fault}")


def _by_name(model_config: Mapping[str, Any], kind: str, name: str) -> dict[str, Any] | None:
    return next((each for each in model_config.get(kind, ()) if each["name"] == name), None)


def get_input_config_by_name(
    model_config: Mapping[str, Any], name: str
) -> dict[str, Any] | MaybeNone:
    """The configuration of that input, or None."""
    return _by_name(model_config, "input", name)


def get_output_config_by_name(
    model_config: Mapping[str, Any], name: str
) -> dict[str, Any] | MaybeNone:
    """The configuration of that output, or None."""
    return _by_name(model_config, "output", name)


def using_decoupled_model_transaction_policy(model_config: Mapping[str, Any]) -> bool:
    """Whether the configuration is that of a decoupled model."""
    return bool(model_config.get("model_transaction_policy", {}).get("decoupled"))
