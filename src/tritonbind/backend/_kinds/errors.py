"""tritonbind's exceptions, for errors that come as a code and a text."""

from _tritonbind_model.failure import code_of

from ... import capi

_ERRORS = {
    int(code_of(kind)): kind
    for kind in capi.TritonError.__subclasses__()
    if kind.__module__ == capi.__name__
}


def to_exception(message: str, code: int) -> capi.TritonError:
    return _ERRORS[code](message)
