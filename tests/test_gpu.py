"""On real hardware, with the torch in ENVBUILD_TEST_PYTHON or else in the running Python."""

import os
import sys

import pytest

from envbuilder.machine.detect import detect
from envbuilder.machine.model import Access
from tests.support.torch import envbuild

pytestmark = pytest.mark.gpu
PYTHON = os.environ.get("ENVBUILD_TEST_PYTHON", sys.executable)


@pytest.fixture
def gpus(catalog):
    machine = detect(catalog)
    found = [gpu for gpu in machine.deciding_gpus() if gpu.vendor == "nvidia"]
    # These tests run only on request, and a GPU that detection misses is what they must catch.
    assert found, f"Detection found no NVIDIA GPU: {machine.problems}"
    assert machine.access is Access.READY, machine.problems
    return found


def test_detection_reads_the_card(gpus):
    assert all(gpu.source == "nvml" and gpu.capability and gpu.name for gpu in gpus)


def test_cudnn_does_the_convolution_on_every_gpu(gpus):
    report = envbuild("verify", PYTHON, "--json", real_probe=True).json

    assert report["verdict"] == "gpu-verified", report
    convolutions = [c for c in report["checks"] if c["name"] == "convolution float32"]
    busy = [check["device"] for check in report["checks"] if check["problem"] == "busy"]
    assert not busy, "These tests need every visible GPU free; hide the busy ones."
    assert [check["device"] for check in convolutions] == [f"cuda:{i}" for i in range(len(gpus))]
    assert all("through cuDNN" in check["detail"] for check in convolutions)


def test_a_hidden_gpu_is_inspected_and_agrees_with_the_run(gpus):
    run = envbuild("verify", PYTHON, "--json", real_probe=True, env={"CUDA_VISIBLE_DEVICES": "-1"})

    assert run.json["verdict"] == "inspected", run.json
