"""Runs the body of a test in a process of its own."""

import functools
import pickle

from .scripts import run_script

_RUN = """
import importlib, pickle, sys
module, name, arguments = sys.argv[1:]
test = getattr(importlib.import_module(module), name)
test.__wrapped__(**pickle.loads(bytes.fromhex(arguments)))
"""


def isolated(test=None, *, env=dict, timeout=60):
    """Decorate a test whose arguments pickle. `env` is a function that gives the variables."""
    if test is None:
        return functools.partial(isolated, env=env, timeout=timeout)

    @functools.wraps(test)
    def run(**arguments):
        encoded = pickle.dumps(arguments).hex()
        names = [test.__module__, test.__name__]
        print(run_script(_RUN, *names, encoded, env=env(), timeout=timeout).stdout, end="")

    return run
