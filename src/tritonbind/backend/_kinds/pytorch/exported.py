"""The two formats of `model.pt2`: an exported graph, and a package that AOTInductor compiled."""

from __future__ import annotations

import json
import logging
import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ....capi import InvalidArgumentError
from ..arrays.config import Config, output_dims
from ..arrays.graph import Graph, Port, check, completed
from .library import CONFIG_TYPES, torch
from .program import Binding, Program, input_types, require_distinct, require_tensors

_UNREGISTERED = re.compile(r"Deserializing (\S+)\.\w+ in pytree is not registered")
_SOLE_KEY = re.compile(r"RESULT\[([^\W\d]\w*)\]")
# PyTorch's deserialiser keeps its state in a global.
_one_load = threading.Lock()


class Leaves:
    """The tensors in nested arguments or results, each under every name that it may have."""

    def __init__(self, ordinal: str, paths: list[str]) -> None:
        self.paths = paths
        self.positions = {path: position for position, path in enumerate(paths)}
        self.positions |= {f"{ordinal}__{position}": position for position in range(len(paths))}

    def find(self, names: list[str]) -> dict[str, int]:
        for name in names:
            if name not in self.positions:
                raise InvalidArgumentError(
                    f"the configuration has {name!r}, but the model has only "
                    f"{list(self.positions)}: use one of those names"
                )
        return {name: self.positions[name] for name in names}


class Compiled(Program):
    """Machine code for one kind of device."""

    def __init__(self, file: Path, device: str) -> None:
        # Without it, the code reads past the end of an input that has another shape or type.
        os.environ.setdefault("AOTI_RUNTIME_CHECK_INPUTS", "1")
        # PyTorch's manual gives this path, and there is no other. It takes seconds to import.
        from torch._inductor import aoti_load_package

        kind, _, number = device.partition(":")
        with _one_load:
            package = aoti_load_package(str(file), device_index=int(number or -1))
        if (target := package.get_metadata()["AOTI_DEVICE_KEY"]) != kind:
            raise InvalidArgumentError(f"it runs only on {target}: compile it for {kind}")
        self._loader = package.loader
        self._inputs, self._outputs = _leaves(
            *(json.loads(each)[1] for each in self._loader.get_call_spec())
        )

    def bind(self, config: Config) -> Binding:
        require_tensors(config)
        inputs = self._inputs.find(list(input_types(config)))
        require_distinct(inputs, enumerate(self._inputs.paths))
        outputs = self._outputs.find(list(output_dims(config)))
        run = self._loader.run
        return Binding(lambda *values: run(values), [None] * len(inputs), inputs, outputs)


class Exported(Program):
    """A graph, which knows the type and shape of each of its tensors."""

    def __init__(self, program: Any) -> None:
        self._module, self._specs = program.module(), program.call_spec
        self._checked_shapes: list[Any] | None = None
        self._inputs, self._outputs = _leaves(*map(_as_json, self._specs))
        nodes = {node.name: node.meta.get("val") for node in program.graph.nodes}
        signature = program.graph_signature
        given = [each.arg for each in signature.input_specs if each.kind.name == "USER_INPUT"]
        returned = [each.arg for each in signature.output_specs if each.kind.name == "USER_OUTPUT"]
        self._constants = [getattr(each, "value", None) for each in given]
        self._input_ports, self._output_ports = _ports(given, nodes), _ports(returned, nodes)
        for position, each in enumerate(given):
            if position not in self._input_ports and not hasattr(each, "value"):
                raise InvalidArgumentError(
                    f"the graph's argument {each.name!r} is no tensor: export it as one"
                )
        self._input_names = {position: given[position].name for position in self._input_ports}
        self._output_names = {
            position: key[1] if (key := _SOLE_KEY.fullmatch(path)) else f"OUTPUT__{position}"
            for position, path in enumerate(self._outputs.paths)
            if position in self._output_ports
        }
        for leaves, names in (self._inputs, self._input_names), (self._outputs, self._output_names):
            tensors = {name: each for name, each in leaves.positions.items() if each in names}
            leaves.positions = {name: each for each, name in names.items()} | tensors

    def completed(self, config: Config) -> Config:
        return completed(config, self._graph(config), default_max_batch_size=0)

    def bind(self, config: Config) -> Binding:
        inputs = self._inputs.find(list(input_types(config)))
        require_distinct(inputs, self._input_names.items())
        check(config, self._graph(config))
        scalars = [
            name for name, position in inputs.items() if not self._input_ports[position].dims
        ]
        outputs = self._outputs.find(list(output_dims(config)))
        return Binding(self._call, self._constants, inputs, outputs, scalars)

    def _call(self, *values: Any) -> Any:
        args, kwargs = self._specs.in_spec.unflatten(values)
        shapes = [getattr(each, "shape", None) for each in values]
        # The module's hooks check the shapes, which takes longer than a small graph does.
        call = self._module.forward if shapes == self._checked_shapes else self._module
        result = call(*args, **kwargs)
        self._checked_shapes = shapes
        return self._specs.out_spec.flatten_up_to(result)

    def _graph(self, config: Config) -> Graph:
        """Each tensor under the name that the configuration gives it, if any."""

        def named(
            leaves: Leaves, given: list[str], names: dict[int, str], ports: dict[int, Port]
        ) -> dict[str, Port]:
            positions = leaves.find(given)
            rest = {name: each for each, name in names.items() if each not in positions.values()}
            return {name: ports[each] for name, each in (positions | rest).items()}

        return Graph(
            named(self._inputs, list(input_types(config)), self._input_names, self._input_ports),
            named(self._outputs, list(output_dims(config)), self._output_names, self._output_ports),
        )


def load_graph(file: Path, device: str | None) -> Any:
    """An `ExportedProgram`. PyTorch only logs why it cannot read one."""
    from torch.export.passes import move_to_device_pass

    causes: list[BaseException | None] = []

    def take_cause(record: logging.LogRecord) -> bool:
        if record.exc_info:
            causes.append(record.exc_info[1])
        return not record.exc_info

    logger = logging.getLogger("torch.export")
    with _one_load, file.open("rb") as opened:
        logger.addFilter(take_cause)
        try:
            program = torch.export.load(opened)
            return move_to_device_pass(program, device) if device else program
        except Exception as error:
            cause = str(causes[0] if causes else error)
        finally:
            logger.removeFilter(take_cause)
    if found := _UNREGISTERED.search(cause):
        cause += (
            f" Import {found[1]} before the model is loaded, or export a module that returns a "
            "tuple or a plain dict (with transformers, return_dict=False)"
        )
    raise InvalidArgumentError(cause)


def _ports(arguments: list[Any], values: dict[str, Any]) -> dict[int, Port]:
    """By position, for those that are tensors."""
    return {
        position: Port(
            f"tensor({value.dtype})",
            CONFIG_TYPES.get(value.dtype),
            [extent if isinstance(extent, int) else -1 for extent in value.shape],
        )
        for position, each in enumerate(arguments)
        if isinstance(value := values.get(each.name), torch.Tensor)
    }


def _as_json(spec: Any) -> dict[str, Any]:
    """A `TreeSpec` in the form that a compiled package has it."""
    children = [_as_json(spec.child(position)) for position in range(spec.num_children)]
    context = json.dumps(spec.context, default=str)
    return {"type": spec.type, "context": context, "children_spec": children}


def _leaves(arguments: dict[str, Any], results: dict[str, Any]) -> tuple[Leaves, Leaves]:
    args, kwargs = arguments["children_spec"]
    inputs = [*_paths("ARGS", args), *_paths("KWARGS", kwargs)]
    return Leaves("INPUT", inputs), Leaves("OUTPUT", list(_paths("RESULT", results)))


def _paths(path: str, spec: dict[str, Any]) -> Iterator[str]:
    if spec["type"] is None:
        yield path
        return
    children, context = spec["children_spec"], spec["context"]
    keys = json.loads(context) if str(context).startswith("[") else []
    if len(keys) != len(children) or not all(isinstance(key, str | int) for key in keys):
        keys = range(len(children))
    for key, child in zip(keys, children, strict=True):
        yield from _paths(f"{path}[{key}]", child)
