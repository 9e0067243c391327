"""What to tell a user who lacks the packages of an extra."""

import sys

# By module: its package, and what to do without it.
_NEED_A_GIL = {
    "grpc": (
        "grpcio",
        "turn gRPC off with grpc_port=None or --allow-grpc=false, or use a Python with the GIL",
    ),
    "ray": ("Ray", "use a Python with the GIL"),
}


def missing(error: ModuleNotFoundError, need: str, extra: str) -> ModuleNotFoundError:
    """`error` with its remedy. `need` says who needs what."""
    is_free_threaded = "t" in sys.abiflags
    if is_free_threaded and extra == "serve":
        extra = "http"
    remedy = f"pip install 'tritonbind[{extra}]'"
    if is_free_threaded and error.name in _NEED_A_GIL:
        remedy = "{} has no wheel for free-threaded Python, so {}".format(*_NEED_A_GIL[error.name])
    return ModuleNotFoundError(f"{need}: {remedy} ({error})", name=error.name)
