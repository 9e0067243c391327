"""What the request path needs to know about a model, read once from its configuration."""

from __future__ import annotations

from dataclasses import dataclass

from .._tensor.dtypes import to_data_type
from .._tensor.tensor import Tensor, TensorLike, from_typed, has_own_type
from ..capi import DataType, InvalidArgumentError
from ..config import FullModelConfig


@dataclass(frozen=True)
class Signature:
    """Valid while the server's generation is `generation`."""

    generation: int
    inputs: dict[str, tuple[DataType, int]]
    outputs: dict[str, DataType]
    is_batched: bool
    is_decoupled: bool
    priority_levels: int | None

    @staticmethod
    def from_config(config: FullModelConfig, generation: int) -> Signature:
        """Read a configuration as Triton gives it."""
        is_batched = config["max_batch_size"] > 0
        levels = int(config.get("dynamic_batching", {}).get("priority_levels", 0))
        return Signature(
            generation,
            {
                each["name"]: (to_data_type(each["data_type"]), len(each["dims"]) + is_batched)
                for each in config["input"]
            },
            {each["name"]: to_data_type(each["data_type"]) for each in config["output"]},
            is_batched,
            config.get("model_transaction_policy", {}).get("decoupled", False),
            # An ensemble hands the priority on to its steps.
            None if config["platform"] == "ensemble" else levels,
        )

    def convert(self, name: str, value: TensorLike) -> Tensor:
        """Make an input of the model's type. A lone value gets the model's rank."""
        if name not in self.inputs:
            known = ", ".join(map(repr, self.inputs)) or "none"
            raise InvalidArgumentError(f"the model has no input {name!r}; it has {known}")
        data_type, rank = self.inputs[name]
        try:
            typed = has_own_type(value)
            tensor = from_typed(value) if typed else Tensor.from_object(value, data_type)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"input {name!r}: {error}") from None
        return tensor if tensor.shape else Tensor(tensor.data_type, (1,) * rank, tensor)

    def require_output(self, name: str, what: str) -> None:
        """Refuse an output name that would otherwise be ignored."""
        if name not in self.outputs:
            known = ", ".join(map(repr, self.outputs)) or "none"
            raise InvalidArgumentError(f"{what} names {name!r}, but the outputs are {known}")
