"""What each format's loader gives: a loaded model, to be bound to a configuration's names."""

import abc
import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

from ....capi import InvalidArgumentError
from ....config._inputs import added_inputs
from ..arrays.config import Config, is_complete


@dataclasses.dataclass(frozen=True)
class Binding:
    """How to call a model with the tensors of one configuration."""

    call: Callable[..., Any]
    arguments: list[Any]
    """The value of each that no input replaces."""
    inputs: dict[str, int]
    outputs: dict[str, int]
    """Positions among the arguments, and among the results."""
    scalars: list[str] = dataclasses.field(default_factory=list)
    """The inputs that have no dimensions in the model."""


class Program(abc.ABC):
    """A model in memory, on one device."""

    def completed(self, config: Config) -> Config:
        """The configuration with the inputs or outputs that it leaves out."""
        return config

    @abc.abstractmethod
    def bind(self, config: Config) -> Binding:
        """Raise if the configuration contradicts the model."""


def input_types(config: Config) -> dict[str, str]:
    """By name, for the client's inputs and then for those that Triton adds."""
    return {each["name"]: each["data_type"] for each in config["input"]} | dict(
        added_inputs(config)
    )


def require_tensors(config: Config) -> None:
    if not is_complete(config):
        raise InvalidArgumentError(
            "only an exported graph tells the types and shapes of its tensors: list the inputs and "
            "outputs in config.pbtxt, or save the model as model.pt2 with torch.export.save"
        )


def require_distinct(positions: dict[str, int], needed: Iterable[tuple[int, str]]) -> None:
    """Raise unless each argument has at most one input, and each needed one has one."""
    owners: dict[int, str] = {}
    for name, position in positions.items():
        if owners.setdefault(position, name) != name:
            raise InvalidArgumentError(
                f"inputs {owners[position]!r} and {name!r} are the same argument: rename one"
            )
    for position, name in needed:
        if position not in owners:
            raise InvalidArgumentError(
                f"the model needs {name!r}, but the configuration has only {list(positions)}: "
                "add that input"
            )
