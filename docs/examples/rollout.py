"""Replace version 1 of a model with version 2, and roll back, while requests keep coming."""

import asyncio
import collections
import tempfile
from pathlib import Path

import tritonbind

CONFIG = """
backend: "python"
input { name: "x" data_type: TYPE_FP32 dims: 1 }
output { name: "y" data_type: TYPE_FP32 dims: 1 }
instance_group { kind: KIND_CPU }
"""
SOURCE = """
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        arrays = [pb_utils.get_input_tensor_by_name(r, "x").as_numpy() for r in requests]
        return [pb_utils.InferenceResponse([pb_utils.Tensor("y", {factor} * x)]) for x in arrays]
"""


def publish(folder, version, factor):
    (folder / str(version)).mkdir(parents=True)
    (folder / str(version) / "model.py").write_text(SOURCE.format(factor=factor))


async def switch_to(server, folder, version):
    policy = f"version_policy {{ specific {{ versions: {version} }} }}"
    (folder / "config.pbtxt").write_text(CONFIG + policy)
    # The old version answers until the new one is ready, and then finishes what it has accepted.
    await server.async_load(folder.name)


async def send_traffic(model, answers, done):
    while not done.is_set():
        response = await model.async_infer(inputs={"x": 1})
        answers[response.model.version, response.outputs["y"].as_numpy().item()] += 1


async def main(repository):
    folder = repository / "scale"
    publish(folder, version=1, factor=10)
    server = tritonbind.Server(model_repository=repository, model_control_mode="explicit")
    async with server:
        await switch_to(server, folder, 1)
        model, answers, done = server.model("scale"), collections.Counter(), asyncio.Event()
        traffic = asyncio.gather(*(send_traffic(model, answers, done) for _ in range(4)))

        publish(folder, version=2, factor=20)
        for version in (2, 1):
            await switch_to(server, folder, version)
            response = await model.async_infer(inputs={"x": 1})
            print(f"now serving version {response.model.version}")
            await asyncio.sleep(0.3)

        done.set()
        await traffic  # This raises if any request failed.
    for (version, y), count in sorted(answers.items()):
        print(f"version {version} answered {y} to {count} requests")


with tempfile.TemporaryDirectory() as repository:
    asyncio.run(main(Path(repository)))
