"""Added to the real probe's source, these replace the checks that the tiny torch cannot run."""

import importlib
from types import SimpleNamespace


def import_torch():
    global torch
    torch = importlib.import_module("torch")
    torch.cuda = SimpleNamespace(set_device=lambda device: None)
    return torch.FACTS["torch"]


def find_gpus(kind, expected, ignored):
    return "torch sees 1"


def gpu_devices(kind, ignored):
    return [f"{kind}:0"]


def claim(device):
    if "out of memory" in torch.ON_GPU:
        raise RuntimeError(torch.ON_GPU)


def open_gpu(device):
    claim(device)
    return "a GPU"


def convolution(device, dtype):
    if device != "cpu" and torch.ON_GPU:
        raise RuntimeError(torch.ON_GPU)
    return "ran"


def matrix_product(device):
    return "ran"
