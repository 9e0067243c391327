"""Names the remedy for errors that a model would not meet in a process of its own."""

import re
import threading
from collections.abc import Callable

from _tritonbind_model.api.errors import describe

_OF_THREADS = re.compile("main thread|same thread|event loop in thread|_thread._local")
_OF_SECOND_IMPORT = re.compile(
    "Duplicated timeseries|already (been )?registered|duplicate file name"
)

_THREADS = (
    "In this process, `initialize` and `execute` run on different threads, and neither on the main "
    "one. Run the model with python_backend='worker', where both run on the main thread."
)
_SECOND_IMPORT = (
    "In this process, every instance and every reload runs the model's code anew, but they share "
    "the installed packages that it registers things with. Run it with python_backend='worker'."
)
_ARGUMENTS = (
    "In this process, `argparse` reads your program's command line. Run the model with "
    "python_backend='worker', where there are no arguments."
)
_BY_NAME = (
    "In this process, a library cannot import the model's modules by their names. "
    "Run it with python_backend='worker', where imports are ordinary ones."
)
SHADOWED = (
    "the model and your program each have a module {name!r}, and `pickle` cannot tell them apart "
    "in one process: run the model with python_backend='worker'"
)


def describe_with_remedy(
    summary: str, error: BaseException, provides: Callable[[str], bool]
) -> str:
    """`provides` tells whether a name is that of one of the model's modules."""
    message = describe(summary, error)
    headline = message.partition("\n")[0]
    if isinstance(error, SystemExit) and "argparse.py" in message:
        return describe(summary, error, _ARGUMENTS)
    if isinstance(getattr(error, "obj", None), threading.local) or _OF_THREADS.search(headline):
        return describe(summary, error, _THREADS)
    if _OF_SECOND_IMPORT.search(headline):
        return describe(summary, error, _SECOND_IMPORT)
    if isinstance(error, ModuleNotFoundError) and error.name and provides(error.name):
        return describe(summary, error, _BY_NAME)
    return message
