"""What the tests of ONNX, PyTorch and tree models share."""

from tests.manual.test_code_blocks import BLOCK
from tests.support.paths import ROOT

ONE_INSTANCE = "instance_group { count: 1 kind: KIND_CPU }"


def ask(model, options=None, **inputs):
    """The outputs of the one response, as lists."""
    return values(model.infer(inputs=inputs, **options or {}).result(timeout=30))


def values(response):
    return {name: tensor.as_numpy().tolist() for name, tensor in response.outputs.items()}


def batches_of(rows):
    """The configuration of a model that runs only when it has so many rows."""
    waits = f"preferred_batch_size: {rows} max_queue_delay_microseconds: 20000000"
    return f"max_batch_size: {rows} dynamic_batching {{ {waits} }} {ONE_INSTANCE}"


def together(model, *inputs, **options):
    pending = [model.infer(inputs=each, raise_on_error=False, **options) for each in inputs]
    responses = [each.result(timeout=30) for each in pending]
    assert statistics(model)["execution_count"] == 1
    return [response.error or values(response) for response in responses]


def statistics(model):
    return model.statistics()["model_stats"][0]


def megabytes():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if "RssAnon" in line) / 1024


def parameters(**values):
    """Those of a configuration, as pbtxt."""
    entry = 'parameters {{ key: "{}" value {{ string_value: "{}" }} }}'.format
    return "\n".join(entry(key, str(value).replace('"', '\\"')) for key, value in values.items())


def tensors(kind, data_type="FP32", dims=(-1,), *, names):
    """The inputs or outputs of a configuration, as pbtxt."""
    rest = f"data_type: TYPE_{data_type} dims: {list(dims)}"
    return "".join(f'{kind} {{ name: "{name}" {rest} }}\n' for name in names.split())


def run_example(page):
    """The first block of a page of the manual."""
    exec(BLOCK.search((ROOT / "docs" / page).read_text(encoding="utf-8"))["code"], {})
