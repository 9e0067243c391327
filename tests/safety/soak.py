"""Rollouts, rollbacks, broken releases and killed workers, under checked network load.

Every release of a model adds its own number to the input, so each answer tells what served it.
"""

import argparse
import collections
import contextlib
import http.client
import itertools
import json
import os
import random
import shutil
import signal
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import onnx

from tests.backend.kinds.onnx.graphs import graph
from tests.backend.writing import model_source, vector
from tests.support import wait_until, write_model
from tests.support.serving import own_program

ANSWERS = """
def execute(self, requests):
    return [out(given(each)[0] + {}, os.getpid() // 1000, os.getpid() % 1000) for each in requests]
"""
CONFIG = {"backend": "python", "input": [vector("IN")], "output": [vector("OUT")]}
FAULTS = {
    "1/model.py": ["def (", "import absent_module", "class TritonPythonModel: 1 / 0"],
    "config.pbtxt": ["bakend: 1", "model_repository_agents {}", 'backend: "absent"'],
}
FAILURE = None
PATIENCE = 120
# The allocators settle over the first changes.
MOST_GROWTH = {"memory in MB": 8, "descriptors": 0, "threads": 2, "files": 0}


class Truth:
    """What an observer may see. Whatever was allowed at any moment of its look is right."""

    def __init__(self, value):
        self._history = [{value}]

    @property
    def value(self):
        (value,) = self._history[-1]
        return value

    @contextlib.contextmanager
    def changing(self, to, *meanwhile):
        self._history.append({self.value, to, *meanwhile})
        yield
        self._history.append({to})

    def check(self, what, look):
        first = len(self._history) - 1
        seen = look()
        allowed = set().union(*self._history[first:])
        assert seen in allowed, f"{what} gave {seen}, not one of {allowed}"


class Soak:
    def __init__(self, folder, mode, seed):
        self.models, self.releases, self.scratch = (folder / n for n in ("m", "releases", "tmp"))
        for each in (self.models, self.releases, self.scratch):
            each.mkdir()
        self.mode, self.random = mode, random.Random(seed)
        self.numbers = itertools.count(2)
        self.counts = collections.Counter()
        self.ready = Truth(True)
        self.truths = {name: Truth(1) for name in ("steady", "linked", "versioned", "graph")}
        self.failures = []
        self.program = None
        self.write_release(1).rename(self.models / "steady")
        self.write_release(1).rename(self.models / "versioned")
        (self.models / "linked").symlink_to(self.write_release(1))
        self.good_releases = collections.deque([1])
        self.write_graph(1, self.models / "graph/1")
        self.steps = [
            self.link_new_release,
            self.link_broken_release,
            self.link_old_release,
            self.toggle_version,
            self.add_broken_version,
            self.copy_over_weights,
            self.add_broken_model,
            self.kill_worker,
        ]

    def run(self, seconds, clients=2, pause=0.02):
        """Each round takes every step once, in a random order. At least one is run."""
        flag = "--reload" if self.mode == "reload" else "--model-control-mode=explicit"
        flags = [flag] if self.mode == "reload" else [flag, "--load-model=*"]
        environment = {"TMPDIR": str(self.scratch), "TRITONBIND_PYTHON_BACKEND": "worker"}
        with own_program(self.models, *flags, env=environment) as self.program:
            deadline, samples = time.monotonic() + seconds, []
            while not samples or time.monotonic() < deadline:
                with self.load(clients, pause):
                    for step in self.random.sample(self.steps, len(self.steps)):
                        step()
                        self.counts[step.__name__] += 1
                        assert not self.failures, f"in {step.__name__}: {self.failures}"
                samples.append(self.usage_at_rest())
            assert self.program.terminate() == 0
        assert list(self.scratch.iterdir()) == []
        return samples

    @contextlib.contextmanager
    def load(self, clients, pause):
        def repeat(look, choices):
            connection = self.connect()
            try:
                while not done.wait(pause):
                    look(connection, choices)
            except Exception as error:
                self.failures.append(error)
            connection.close()

        done, looks = threading.Event(), [self.probe, *[self.check_answer] * clients]
        threads = [
            threading.Thread(target=repeat, args=[look, random.Random(self.random.random())])
            for look in looks
        ]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            done.set()
            for thread in threads:
                thread.join()
        assert not self.failures, self.failures

    def probe(self, connection, _):
        self.ready.check("the probe", lambda: self.is_ready(connection))
        self.counts["probes"] += 1

    def check_answer(self, connection, choices):
        name, given = choices.choice(list(self.truths)), choices.randrange(1000)
        self.truths[name].check(name, lambda: self.infer(name, given, connection)[0])
        self.counts["requests"] += 1

    def link_new_release(self):
        number = next(self.numbers)
        self.write_release(number)
        self.link(number)
        self.good_releases.append(number)
        if len(self.good_releases) > 3:
            shutil.rmtree(self.releases / str(self.good_releases.popleft()))

    def link_old_release(self):
        if others := [each for each in self.good_releases if each != self.truths["linked"].value]:
            self.link(self.random.choice(others))

    def link_broken_release(self):
        broken = self.write_release(next(self.numbers), is_broken=True)
        with self.change("linked", "Failed to load"):
            point(self.models / "linked", broken)
        self.link(self.truths["linked"].value)
        shutil.rmtree(broken)

    def toggle_version(self):
        folder = self.models / "versioned/2"
        number = 1 if folder.exists() else next(self.numbers)
        with self.truths["versioned"].changing(number), self.change("versioned"):
            if folder.exists():
                self.discard(folder)
            else:
                (self.write_release(number) / "1").rename(folder)
                shutil.rmtree(self.releases / str(number))

    def add_broken_version(self):
        (staged := self.releases / "version").mkdir()
        (staged / "model.py").write_text(self.random.choice(FAULTS["1/model.py"]))
        with self.change("versioned", "Failed to load"):
            staged.rename(self.models / "versioned/3")
        with self.change("versioned"):
            self.discard(self.models / "versioned/3")

    def copy_over_weights(self):
        number = next(self.numbers)
        self.write_graph(number, self.releases / "graph")
        with self.truths["graph"].changing(number):
            shutil.copyfile(self.releases / "graph/weights", self.models / "graph/1/weights")
            if self.mode == "explicit":
                assert self.infer("graph")[0] != number
                assert self.post("/v2/repository/models/graph/load")[0] == 200
            wait_until(lambda: self.infer("graph")[0] == number, PATIENCE)
        shutil.rmtree(self.releases / "graph")

    def add_broken_model(self):
        with self.ready.changing(False), self.change("new", "Failed to load"):
            self.write_release(next(self.numbers), is_broken=True).rename(self.models / "new")
        assert not self.is_ready()
        with self.ready.changing(True), self.change("new", "Unloaded"):
            self.discard(self.models / "new")

    def kill_worker(self):
        name = self.random.choice(["linked", "versioned"])
        number, worker = self.infer(name)
        assert worker in self.processes()
        with self.truths[name].changing(number, FAILURE), self.ready.changing(True, False):
            os.kill(worker, signal.SIGKILL)
            wait_until(lambda: self.infer(name)[1] not in (None, worker), PATIENCE)
            wait_until(self.is_ready, PATIENCE)

    def link(self, number):
        with self.truths["linked"].changing(number), self.change("linked"):
            point(self.models / "linked", self.releases / str(number))

    @contextlib.contextmanager
    def change(self, name, outcome="Loaded"):
        """Have the server take in what the block does to a model's files."""
        line = f"{outcome} {name}"
        before = self.program.output.count(line)
        yield
        if self.mode == "reload":
            self.program.wait_for(line, before + 1, PATIENCE)
            assert self.program.output.count(line) == before + 1
        elif outcome != "Unloaded":
            status, body = self.post(f"/v2/repository/models/{name}/load")
            assert (status == 200) == (outcome == "Loaded"), body

    def discard(self, folder):
        shutil.rmtree(folder.rename(self.releases / "discarded"))

    def write_release(self, number, is_broken=False):
        files = {"1/model.py": model_source(ANSWERS.format(number))}
        if is_broken:
            name = self.random.choice(list(FAULTS))
            files[name] = self.random.choice(FAULTS[name])
        return write_model(self.releases, str(number), CONFIG, files)

    def write_graph(self, number, folder):
        nodes = "added = Gather(weights, index) OUT = Add(IN, added)"
        model = graph(f"(float[1] IN) => (float[1] OUT) <int64 index = {{77}}> {{ {nodes} }}")
        weights = onnx.numpy_helper.from_array(np.full(250_000, number, np.float32), "weights")
        model.graph.initializer.append(weights)
        # As an input too, it cannot be folded away.
        model.graph.input.append(onnx.helper.make_tensor_value_info("index", 7, []))
        folder.mkdir(parents=True)
        onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights")

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.program.http_port, timeout=PATIENCE)

    def post(self, path, body=None, connection=None, method="POST"):
        with contextlib.ExitStack() as stack:
            connection = connection or stack.enter_context(contextlib.closing(self.connect()))
            connection.request(method, path, body and json.dumps(body))
            response = connection.getresponse()
            return response.status, response.read()

    def is_ready(self, connection=None):
        return self.post("/v2/health/ready", None, connection, "GET")[0] == 200

    def infer(self, name, given=0, connection=None):
        """The number of the release that answered, and the id of its process."""
        inputs = [{"name": "IN", "datatype": "FP32", "shape": [1], "data": [given]}]
        status, body = self.post(f"/v2/models/{name}/infer", {"inputs": inputs}, connection)
        if status != 200:
            self.counts[f"refusals of {name}"] += 1
            return FAILURE, None
        total, *process = json.loads(body)["outputs"][0]["data"]
        return round(total) - given, int(process[0] * 1000 + process[1]) if process else None

    def processes(self):
        """The server's children."""
        parent, children = self.program.process.pid, set()
        for status in Path("/proc").glob("[0-9]*/status"):
            with contextlib.suppress(OSError):
                if f"\nPPid:\t{parent}\n" in status.read_text():
                    children.add(int(status.parent.name))
        return children

    def usage_at_rest(self):
        python_models = len(self.truths) - 1
        wait_until(lambda: len(self.processes()) == python_models, PATIENCE)
        process = Path(f"/proc/{self.program.process.pid}")
        status = dict(line.split(":") for line in (process / "status").read_text().splitlines())
        return {
            "memory in MB": int(status["RssAnon"].split()[0]) // 1024,
            "descriptors": len(os.listdir(process / "fd")),
            "threads": int(status["Threads"]),
            "files": sum(len(files) for _, _, files in os.walk(self.scratch)),
        }


def point(link, target):
    (new := link.with_name(".new")).symlink_to(target)
    new.replace(link)


def growth(samples):
    """From the second quarter of the rounds to the last. What is on its way out adds only noise."""
    quarter = max(1, len(samples) // 4)
    early, late = samples[quarter : 2 * quarter] or samples, samples[-quarter:]
    return {key: min(s[key] for s in late) - min(s[key] for s in early) for key in samples[0]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--mode", choices=["explicit", "reload"], default="explicit")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--clients", type=int, default=4)
    parser.add_argument("--pause", type=float, default=0.02, help="between a client's requests")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        soak = Soak(Path(folder), arguments.mode, arguments.seed)
        samples = soak.run(arguments.seconds, arguments.clients, arguments.pause)
    print(f"{len(samples)} rounds:", dict(soak.counts))
    for key, amount in growth(samples).items():
        print(f"{key}: grew by {amount};", *(sample[key] for sample in samples))
    raise SystemExit(any(amount > MOST_GROWTH[key] for key, amount in growth(samples).items()))


if __name__ == "__main__":
    main()
