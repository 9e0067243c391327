"""A model that does what a request says, and ways to look at its processes."""

import contextlib
import json
import os
from pathlib import Path

# Runs the request's `code`, and gives the value of `result` back as a parameter.
OBEYS = """
    def initialize(self, args):
        self.name = args["model_instance_name"]

    def execute(self, requests):
        (request,) = requests
        names = globals() | {"self": self, "request": request, "result": None, "response": None}
        exec(json.loads(request.parameters()).get("code", ""), names)
        return [names["response"] or out(1, parameters={"result": json.dumps(names["result"])})]
"""
IMPORTS = "import ctypes, json, signal, subprocess"


def submit(model, code, **options):
    options.setdefault("inputs", {"IN": [0]})
    return model.infer(parameters={"code": code}, **options)


def run(model, code, **options):
    return json.loads(submit(model, code, **options).result(timeout=60).parameters["result"])


def pid_of(model):
    return run(model, "result = os.getpid()")


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def shared_bytes():
    """How much memory the arenas that this process has open take."""
    sizes = {}
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(link).startswith("/memfd:tritonbind "):
                sizes[link.stat().st_ino] = link.stat().st_blocks * 512
    return sum(sizes.values())
