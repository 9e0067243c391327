"""Why a start or a load failed.

Only the log has the reason why a model's folder or config could not be read, and the log is that of
every server in the process.
"""

import difflib
import re
from collections.abc import Collection, Iterable

from .. import capi
from .._logging.records import Record
from ..config._forms import syntax_error

_ERRORS_BY_PREFIX = {
    "Unknown": capi.UnknownError,
    "Internal": capi.InternalError,
    "Not found": capi.NotFoundError,
    "Invalid argument": capi.InvalidArgumentError,
    "Unavailable": capi.UnavailableError,
    "Unsupported": capi.UnsupportedError,
    "Already exists": capi.AlreadyExistsError,
}
# Triton's advice to specify a runtime is wrong, unless a library has an unusual name.
_NO_BACKEND = re.compile(
    r"unable to find backend library (for backend '(?P<name>[^']*)', try specifying runtime on the "
    r"model configuration|'libtriton_(?P<library>[^']*)\.so' for model '[^']*', "
    r"searched: ('[^']*' ?)*)"
)
_BACKENDS = "onnxruntime", "python", "pytorch", "tensorrt", "tensorrtllm", "tensorflow", "openvino"
_NICKNAMES = {
    **dict.fromkeys(("onnx", "ort", "onnxruntime_onnx"), "onnxruntime"),
    **dict.fromkeys(("torch", "libtorch", "pytorch_libtorch"), "pytorch"),
    **dict.fromkeys(("trt", "tensorrt_plan"), "tensorrt"),
    "py": "python",
}
CPU_ONLY_ADVICE = "To serve it on the CPU with no file changed, pass --cpu-only, or cpu_only=True"
_NO_GPU = re.compile(
    r"has kind KIND_GPU but (no GPUs are available|server does not support GPUs)"
    r"|specifies invalid or unsupported gpu id \d+\..* are: (?!\d)"
)
_NO_KIND = re.compile(
    r"Invalid model name: Could not determine backend for model '([^']*)' with no backend in model "
    r"configuration\. Expected model name of the form 'model\.<backend_name>'\."
)
_NO_KIND_ADVICE = (
    r"it has neither a config.pbtxt that names a backend, nor a file such as \1/1/model.py or "
    r"\1/1/model.onnx. If it is no model, move it or begin its name with a dot"
)
_MENTIONS = "'{}'", "::{}'", "ensemble {} ", "ensemble {},", "ensembles: {} "
_UNREAD = "failed to poll from model repository"
_UNPARSED_CONFIG = "failed to read text proto from "


def logged_causes(errors: Iterable[Record]) -> list[str]:
    """Why models could not be read or loaded."""
    return list(
        dict.fromkeys(
            each.message
            for each in errors
            if each.filename == "model_repository_manager.cc"
            or (each.filename == "model_lifecycle.cc" and each.message.startswith("failed to load"))
        )
    )


def backend_causes(errors: Iterable[Record]) -> list[str]:
    """Those of the models that were read, and that their backends could not load."""
    return logged_causes(each for each in errors if each.filename == "model_lifecycle.cc")


def by_model(causes: Iterable[str], names: Collection[str]) -> dict[str, list[str]]:
    """Each cause belongs to the model that it names first. An ensemble's goes on to name a step."""
    result: dict[str, list[str]] = {}
    for cause in causes:
        forms = ((form.format(name), name) for name in names for form in _MENTIONS)
        if mentions := [(cause.index(form), name) for form, name in forms if form in cause]:
            result.setdefault(min(mentions)[1], []).append(cause)
    return result


def start_verdict(errors: Iterable[Record]) -> str | None:
    """What ServerNew would have returned, which is the last error that it logs itself."""
    verdicts = [record.message for record in errors if record.filename == "tritonserver.cc"]
    return verdicts[-1] if verdicts else None


def start_error(verdict: str | None, causes: list[str]) -> capi.TritonError:
    prefix, _, summary = (verdict or "Internal: failed to load all models").partition(": ")
    error_type = _ERRORS_BY_PREFIX.get(prefix, capi.InternalError)
    if causes and summary.startswith("load failed for model"):
        summary = "failed to load all models"
    return error_type("\n- ".join([f"the server failed to start: {summary}", *causes]))


def poll_error(causes: list[str]) -> capi.TritonError:
    return capi.InvalidArgumentError("\n- ".join(["the poll could not load every model:", *causes]))


def model_error(name: str, causes: list[str]) -> capi.TritonError:
    """The error of a model that Triton loaded among others."""
    # The one failure that Triton may neither log nor list.
    first, *more = causes or [f"{name!r} needs at least one version folder that its policy allows"]
    return capi.InvalidArgumentError(explained(_with_syntax_error(first), more))


def load_error(
    name: str, error: capi.TritonError, logged: list[str], names: Collection[str]
) -> capi.TritonError:
    """The error of a load, with what only the log says of that model or of its steps."""
    summary = str(error) if f"'{name}'" in str(error) else f"failed to load {name!r}: {error}"
    is_unread = _UNREAD in summary or "depends on" in summary
    causes = [cause for each in by_model(logged, names).values() for cause in each if is_unread]
    return type(error)(explained(summary, causes))


def step_error(ensemble: str, error: capi.TritonError) -> capi.TritonError:
    return type(error)(f"failed to load {ensemble!r}, because of a step: {error}")


def explained(summary: str, causes: list[str]) -> str:
    """The summary, a line for each cause that it does not already give, and the remedy."""
    # A cause begins with the model's name, and its end may be in the summary already.
    news = [cause for cause in causes if cause.split(": ", 1)[-1].strip() not in summary]
    text = "\n- ".join([summary.rstrip(), *map(_with_syntax_error, news)])
    text = _NO_KIND.sub(_NO_KIND_ADVICE, text)
    return _NO_GPU.sub(rf"\g<0>. {CPU_ONLY_ADVICE}", _NO_BACKEND.sub(_lacking_backend, text))


def _lacking_backend(found: re.Match[str]) -> str:
    name = found["name"] or found["library"]
    known = {**{each: each for each in _BACKENDS}, **_NICKNAMES}
    close = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.8)
    if close and known[close[0]] != name:
        return f'there is no {name!r} backend: write backend: "{known[close[0]]}"'
    return (
        f"this Triton runtime has no {name!r} backend. Export the model to ONNX, call its library "
        "from a model.py, or use a Triton installation that has the backend, such as NVIDIA's "
        "container (`tritonbind doctor` lists the backends)"
    )


def _with_syntax_error(cause: str) -> str:
    _, is_unparsed, path = cause.partition(_UNPARSED_CONFIG)
    reason = syntax_error(path) if is_unparsed else None
    return f"{cause}: {reason}" if reason else cause
