"""Who is to blame for a failure."""

import pytest

from envbuilder.verify.report import Check, Report

BROKEN_DRIVER = Check("GPU driver", "gpu", "failed", "Driver/library version mismatch")
NO_TORCH = Check("import torch", "cpu", "failed", "ImportError: libtorch.so")
NO_CODE = Check("torch code", "sm_70", "failed", "libtorch_cuda.so has no code for V100")


def on_gpu(detail, problem="error"):
    return Check("convolution float32", "cuda:0", "failed", detail, problem)


@pytest.mark.parametrize(
    ("failures", "machine"),
    [
        ([], False),
        ([BROKEN_DRIVER], True),
        ([BROKEN_DRIVER, on_gpu("CUDA driver initialization failed")], True),
        ([on_gpu("CUDA error: uncorrectable ECC error encountered")], True),
        ([on_gpu("Error 802: system not yet initialized")], True),
        ([on_gpu("a copy changed the values", "machine")], True),
        ([on_gpu("CUDA error: no kernel image is available")], False),
        ([on_gpu("the output differs", "wrong")], False),
        ([BROKEN_DRIVER, NO_TORCH], False),
        ([BROKEN_DRIVER, NO_CODE], False),
    ],
)
def test_the_machine_is_at_fault_only_if_nothing_else_is(failures, machine):
    assert Report("failed", tuple(failures)).machine_at_fault is machine
