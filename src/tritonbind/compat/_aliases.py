"""The modules and names of NVIDIA's `tritonserver` package, and what each stands for."""

import concurrent.futures  # noqa: F401 (programs count on NVIDIA's package having imported it)
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType

import tritonbind

from .. import capi

_PACKAGES = ("tritonserver", "tritonserver._api", "tritonserver._c")
# The modules of `tritonserver._api`, with the names that programs import from them.
_API = {
    "_datautils": "TRITON_TO_NUMPY_DTYPE",
    "_dlpack": "DLDeviceType",
    "_logging": "LogLevel",
    "_memorybuffer": "MemoryBuffer MemoryType",
    "_model": "Model ModelBatchFlag ModelTxnPropertyFlag",
    "_request": "InferenceRequest",
    "_response": "AsyncResponseIterator InferenceResponse ResponseIterator",
    "_server": """
        InstanceGroupKind LogFormat LogLevel Metric MetricFamily MetricFormat MetricKind
        ModelControlMode ModelDictionary ModelLoadDeviceLimit Options RateLimitMode
        RateLimiterResource Server
    """,
    "_tensor": "DataType Tensor",
}
# The members of these enums are also names of the low-level module.
_FLATTENED_ENUMS = (
    capi.InferenceTraceActivity,
    capi.InferenceTraceLevel,
    capi.ModelBatchFlag,
    capi.ModelIndexFlag,
    capi.ModelTxnPropertyFlag,
    capi.RequestFlag,
    capi.RequestReleaseFlag,
    capi.ResponseCompleteFlag,
)


class Server(tritonbind.Server):
    """`tritonserver.Server`, which programs may give to `tritonfrontend` at any time."""

    _is_for_frontend = True
    _lends_inputs = True  # As NVIDIA's package does.


def build_modules() -> dict[str, ModuleType]:
    """The alias modules by their full names, each an attribute of its parent."""
    contents = {
        "tritonserver": _public([*tritonbind.__all__, "__all__", "__version__"]),
        "tritonserver._api": {},
        **{f"tritonserver._api.{name}": _public(names.split()) for name, names in _API.items()},
        "tritonserver._c": _low_level(),
        "tritonserver._c.triton_bindings": _low_level(),
    }
    contents["tritonserver._api._logging"]["LogMessage"] = tritonbind.log
    modules: dict[str, ModuleType] = {}
    for name, members in contents.items():
        modules[name] = module_from_spec(ModuleSpec(name, None, is_package=name in _PACKAGES))
        vars(modules[name]).update(members)
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(modules[parent], child, modules[name])
    return modules


def _public(names: list[str]) -> dict[str, object]:
    return {name: Server if name == "Server" else getattr(tritonbind, name) for name in names}


def _low_level() -> dict[str, object]:
    members: dict[str, object] = {}
    for name in capi.__all__:
        if name.endswith("Error") or name == "api_version":
            alias = name
        else:
            alias = "TRITONSERVER_" + (name.title().replace("_", "") if name.islower() else name)
        members[alias] = getattr(capi, name)
    for enum in _FLATTENED_ENUMS:
        members.update(enum.__members__)
    return members
