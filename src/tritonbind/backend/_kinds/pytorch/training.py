"""Takes a traced or exported graph out of training mode.

`eval()` cannot: such a graph has the mode of its dropout and normalisation as constants.
"""

from collections.abc import Callable, Iterable
from typing import Any

from ....capi import InvalidArgumentError
from .library import torch

KEEP_PARAMETER = "keep_training_mode"
REMEDY = (
    "call eval() on the module before it is traced or exported or, if its answers are meant to "
    f"vary, set the parameter {KEEP_PARAMETER} to true"
)
_IN_EVALUATION = {"train": False, "training": False, "use_input_stats": False, "dropout_p": 0.0}
# What stochastic depth and hand-written dropout leave in a graph.
_DRAWS = ("aten::bernoulli", "aten::rand")


def evaluating_script(module: Any) -> Any | None:
    """A copy of a TorchScript module in evaluation mode, or None if it is in that mode."""
    graph = module.inlined_graph
    nodes = _script_nodes(graph)
    # Scripted code asks for its mode, and keeps what is for training in branches.
    if any(node.kind() == "prim::GetAttr" and node.s("name") == "training" for node in nodes):
        nodes = list(graph.nodes())
    if not any(map(_script_switches, nodes)):
        return None
    _refuse_draws(node.kind() for node in nodes)
    frozen = torch.jit.freeze(module, optimize_numerics=False)
    for node in _script_nodes(frozen.graph):
        for position, value in _script_switches(node).items():
            constant = frozen.graph.insertConstant(value)
            constant.node().moveBefore(node)
            node.replaceInput(position, constant)
    return frozen


def evaluate_graph(program: Any) -> bool:
    """Put an `ExportedProgram` in evaluation mode. False if it was in that mode."""
    modules = [each for each in program.graph_module.modules() if hasattr(each, "graph")]
    every = (node for each in modules for node in each.graph.nodes)
    nodes = [node for node in every if getattr(node.target, "namespace", None) == "aten"]
    has_changed = False
    for node in nodes:
        normal = node.normalized_arguments(program.graph_module, normalize_to_only_use_kwargs=True)
        values = dict(normal.kwargs) if normal else {}
        for position, name in _switches(list(values), values.get).items():
            has_changed = True
            if position < len(node.args):
                node.update_arg(position, _IN_EVALUATION[name])
            else:
                node.update_kwarg(name, _IN_EVALUATION[name])
    if has_changed:
        _refuse_draws(node.target.name() for node in nodes)
        for each in modules:
            each.recompile()
    return has_changed


def _switches(names: list[str], value_of: Callable[[str], Any]) -> dict[int, str]:
    """By position, the arguments of an operator that say that it is training."""
    if "momentum" in names and ("running_mean" not in names or value_of("running_mean") is None):
        return {}  # With no statistics of its own, it normalises by the batch in either mode.
    found = ((position, name) for position, name in enumerate(names) if name in _IN_EVALUATION)
    return {position: name for position, name in found if _is_on(value_of(name))}


def _is_on(value: object) -> bool:
    return isinstance(value, bool | float) and bool(value)


def _script_nodes(block: Any) -> list[Any]:
    nodes = list(block.nodes())
    inner = (each for node in nodes for block in node.blocks() for each in _script_nodes(block))
    return [*nodes, *inner]


def _script_switches(node: Any) -> dict[int, Any]:
    if not node.kind().startswith("aten::") or "(no schema)" in (schema := node.schema()):
        return {}
    names = [each.name for each in torch.parse_schema(schema).arguments]
    inputs = dict(zip(names, node.inputs(), strict=False))

    def value_of(name: str) -> Any:
        is_constant = inputs[name].node().kind() == "prim::Constant"
        return inputs[name].toIValue() if is_constant else inputs[name]

    return {position: _IN_EVALUATION[name] for position, name in _switches(names, value_of).items()}


def _refuse_draws(operators: Iterable[str]) -> None:
    if draws := sorted({each for each in operators if each.startswith(_DRAWS)}):
        raise InvalidArgumentError(f"it was saved in training mode, and calls {draws}: {REMEDY}")
