"""A function that was added, and how it is to be called."""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any

from ...config._inputs import added_inputs
from .declared import SOURCE_PARAMETER


class Function:
    """A loaded model holds this, and a worker gets it by pickle."""

    def __init__(self, target: Callable[..., object], config: dict[str, Any]) -> None:
        inputs = [each["name"] for each in config["input"]]
        inputs += [name for name, _ in added_inputs(config)]
        self.target = target
        self.is_typed = SOURCE_PARAMETER in config["parameters"]
        self.takes_keywords = self.is_typed or _takes_keywords(target, inputs)
        self.other_keywords = _keywords(target).difference(inputs)


def is_generator(function: Callable[..., object]) -> bool:
    """Whether it streams, be it async, wrapped or an object's `__call__`."""
    return any(
        inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each)
        for each in (function, inspect.unwrap(function), type(function).__call__)
    )


def _takes_keywords(function: Callable[..., object], inputs: list[str]) -> bool:
    """A lone input goes by position if the function has no parameter of its name."""
    try:
        inspect.signature(function).bind(**dict.fromkeys(inputs))
    except ValueError:  # Some built-in functions have no signature.
        return len(inputs) != 1
    except TypeError as error:
        with contextlib.suppress(TypeError):
            if len(inputs) == 1:
                inspect.signature(function).bind(None)
                return False
        raise TypeError(f"the function cannot take the inputs {inputs}: {error}") from None
    # A wrapper, such as a torch.nn.Module, takes any keyword and passes it on.
    return len(inputs) != 1 or _names(function, inputs[0])


def _names(function: Callable[..., object], name: str) -> bool:
    parameters = inspect.signature(function).parameters
    kinds = [parameter.kind for parameter in parameters.values()]
    return name in parameters or inspect.Parameter.VAR_POSITIONAL not in kinds


def _keywords(function: Callable[..., object]) -> set[str]:
    """The names of its arguments that have defaults."""
    with contextlib.suppress(ValueError):
        parameters = inspect.signature(function).parameters.values()
        return {each.name for each in parameters if each.default is not each.empty}
    return set()
