"""Reading the probe's report, naming the verdict, and who is to blame for a failure."""

import json

import pytest

from envbuilder.verify.report import Check, Report, verdict_on

BROKEN_DRIVER = Check("GPU driver", "gpu", "failed", "Driver/library version mismatch", id="driver")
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


ON_CPU = Check("any name", "cpu", "passed", "", id="float32")
ON_GPU = Check("any name", "cuda:0", "passed", "", id="float32")
HAS_CODE = Check("any name", "sm_70", "passed", "", id="inspection")


@pytest.mark.parametrize(
    ("checks", "verdict"),
    [
        ([ON_CPU], "cpu-verified"),
        ([ON_CPU, HAS_CODE], "inspected"),
        ([ON_CPU, Check("any name", "mps", "skipped", "", id="inspection")], "cpu-verified"),
        ([ON_GPU, HAS_CODE], "gpu-verified"),
        ([ON_GPU, NO_CODE], "failed"),
        ([HAS_CODE], "failed"),
        (
            [ON_CPU, Check("convolution float32", "cuda:0", "passed", "", id="smoke")],
            "cpu-verified",
        ),
    ],
)
def test_the_verdict_rests_on_ids_and_not_on_names(checks, verdict):
    assert verdict_on(checks) == verdict


@pytest.mark.parametrize("indent", [None, 2, 4])
def test_the_report_is_found_however_it_is_laid_out(indent):
    facts = {"site_packages": "/site", "torch": "2.1.0", "cuda": "nonsense"}
    document = {"schema": 1, "verdict": "cpu-verified", "checks": [vars(ON_CPU)], "facts": facts}

    report = Report.from_output(f'{{"hook": 1}} {json.dumps(document, indent=indent)} bye')

    assert report == Report("cpu-verified", (ON_CPU,), {"site_packages": "/site", "torch": "2.1.0"})
