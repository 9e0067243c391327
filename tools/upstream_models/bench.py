"""Puts upstream models into a running server, and asks them."""

import re
import shutil

import numpy as np

import tritonbind


class Bench:
    def __init__(self, server, repository, source):
        self.server, self.repository, self.source = server, repository, source

    def load(self, folder, name=None, *, prefix="", config=None, more="", main=None):
        """Load the code in `folder` as it is. `config` is a file, if not the folder's own."""
        name = name or folder
        source, target = self.source / folder, self.repository / name
        (target / "1").mkdir(parents=True)
        for path in source.glob("*.py"):
            shutil.copy(path, target / "1")
        shutil.copy(source / (main or f"{prefix}model.py"), target / "1" / "model.py")
        file = self.source / config if config else source / f"{prefix}config.pbtxt"
        text = file.read_text() if file.exists() else ""
        # Upstream's scripts, too, rename the models that they copy and move them between devices.
        text = text.replace("KIND_GPU", "KIND_CPU")
        text = re.sub(r'^name: *".*"', "", text, flags=re.M)
        (target / "config.pbtxt").write_text(f"{text}\n{more}")
        return self.server.load(name)

    def close(self):
        for folder in self.repository.iterdir():
            self.server.unload(folder.name, wait_until_unloaded=True, polling_interval=0.01)
        for folder in self.repository.iterdir():
            shutil.rmtree(folder)


def values(response):
    return {name: tensor.as_numpy().tolist() for name, tensor in response.outputs.items()}


def ask(model, options=None, **inputs):
    return values(model.infer(inputs=inputs, **options or {}).result(timeout=120))


def stream(model, **inputs):
    return [values(response) for response in model.infer(inputs=inputs) if response.outputs]


def expect(actual, expected):
    if actual != expected:
        raise AssertionError(f"expected {expected!r:.300}, got {actual!r:.300}")


def expect_error(text, function, *arguments, **keywords):
    try:
        function(*arguments, **keywords)
    except tritonbind.TritonError as error:
        if text not in str(error):
            raise
        return error
    raise AssertionError(f"expected an error with {text!r}")


def adds_and_subtracts(model, shape, swapped=False, **more):
    first = np.arange(np.prod(shape)).reshape(shape) + 5
    results = [(first + 2).tolist(), (first - 2).tolist()]
    expected = dict(zip(["OUTPUT0", "OUTPUT1"], results[:: -1 if swapped else 1], strict=True))
    expect(ask(model, INPUT0=first.tolist(), INPUT1=np.full(shape, 2).tolist(), **more), expected)
