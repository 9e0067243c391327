"""PyTorch's files, as bytes by name."""

import io

import torch

from tests.backend.kinds.asking import tensors

X_TO_Y = tensors("input", names="x") + tensors("output", names="y")
ROWS = {0: torch.export.Dim.DYNAMIC}


class Scale(torch.nn.Module):
    def __init__(self, factor=2.0, size=1):
        super().__init__()
        self.factor = torch.nn.Parameter(torch.full([size], factor))

    def forward(self, x):
        return x * self.factor[-1]


def saved(save, value):
    save(value, buffer := io.BytesIO())
    return buffer.getvalue()


def scripted(module):
    return {"model.pt": saved(torch.jit.save, torch.jit.script(module))}


def traced(module, *args):
    return {"model.pt": saved(torch.jit.save, torch.jit.trace(module, args, check_trace=False))}


def exported(module, *args, dynamic_shapes=None, **kwargs):
    program = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)
    return {"model.pt2": saved(torch.export.save, program)}


def from_source(source):
    """TorchScript, from the text of its `forward`."""
    module = torch.jit.script(type("Defined", (torch.nn.Module,), {})())
    module.define(source + "\n")
    return {"model.pt": saved(torch.jit.save, module)}
