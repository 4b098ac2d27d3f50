"""What `run_verification` and the retry make of a probe's report."""

from pathlib import Path

import pytest

from envbuilder.commands.session import prepare
from envbuilder.config.request import Request
from envbuilder.machine.describe import Description
from envbuilder.machine.reading import MISMATCH, Reading
from envbuilder.plan.model import wanted_gpus
from envbuilder.util.progress import Progress
from envbuilder.verify import probe, verification
from envbuilder.verify.report import Check, Report
from envbuilder.verify.retry import next_candidate
from envbuilder.verify.runner import ProbeJob
from tests.machine.system import NO_LIBRARY, RTX_4090
from tests.support.libraries import elf

NVRTC = "RuntimeError: nvrtc: error: invalid value for --gpu-architecture (-arch)"
CONVOLVED = Check("convolution float32", "cuda:0", "passed", "through cuDNN", id=probe.CONVOLUTION)
SLOW = Reading("nvml", problems=("No answer.",), broken=True, timed_out=True)


def failed(name, detail, problem="error", device="cuda:0"):
    ids = {shown: check_id for check_id, shown in probe.NAMES.items()}
    return Check(name, device, "failed", detail, problem, ids.get(name, probe.SMOKE))


@pytest.fixture
def verify(system, catalog, tmp_path, monkeypatch):
    """Verify for `system`, with a probe that gives these checks and notes what it must ignore."""

    def run(*checks, nvml=NO_LIBRARY, torch="2.10.0", cuda="12.8", modules=()):
        def run_probe(job, device, gpus, progress, ignored=()):
            run.ignored = ignored
            facts = {"site_packages": str(tmp_path / "site"), "torch": torch, "cuda": cuda}
            failures = any(check.status == "failed" for check in checks)
            return Report("failed" if failures else "gpu-verified", checks, facts)

        monkeypatch.setattr(verification, "run_probe", run_probe)
        monkeypatch.setattr(verification, "check_integrity", lambda job, facts: [])
        here, job = system.detect(nvml), ProbeJob(Path("python"), modules=modules)
        wanted = wanted_gpus([here], "")
        return verification.run_verification(
            job, here, wanted, catalog, Progress(), described=False
        )

    return run


@pytest.fixture
def rtx_4090(system):
    system.card(RTX_4090, driver="nvidia")
    system.kernel_module("580.95.05")
    return system


@pytest.mark.parametrize(
    ("name", "error", "cuda", "outcome"),
    [
        ("training step", NVRTC, "11.3", "gpu-verified"),
        ("training step", "cuFFT error: CUFFT_INTERNAL_ERROR", "11.7", "gpu-verified"),
        ("training step", NVRTC, "12.1", "failed"),
        ("training step", "the loss is nan", "11.3", "failed"),
        ("matrix product", NVRTC, "11.3", "failed"),
    ],
)
def test_only_a_predicted_limit_becomes_a_warning(verify, rtx_4090, name, error, cuda, outcome):
    report = verify(CONVOLVED, failed(name, error), torch="1.13.0", cuda=cuda)

    assert report.verdict == outcome
    assert [check.name for check in report.warnings] == [name] * (outcome != "failed")


@pytest.mark.parametrize(
    ("nvml", "probed", "outcome"),
    [
        (SLOW, CONVOLVED, "gpu-verified"),
        (NO_LIBRARY, CONVOLVED, "gpu-verified"),
        (SLOW, failed("open GPU", "initialization error", device="cuda"), "failed"),
        (Reading("nvml", problems=(MISMATCH,), broken=True), CONVOLVED, "failed"),
    ],
)
def test_a_probe_outranks_only_an_nvml_that_said_nothing(verify, rtx_4090, nvml, probed, outcome):
    report = verify(probed, nvml=nvml)

    assert (report.verdict, report.machine_at_fault) == (outcome, outcome == "failed")


@pytest.mark.parametrize(
    ("code", "driver", "outcome"),
    [
        ({"sm_70": 4, "compute_70": 4}, "580.95.05", "gpu-verified"),
        ({"sm_70": 4}, "580.95.05", "failed"),
        ({"sm_90": 4, "compute_90": 4}, "580.95.05", "failed"),
        ({"sm_70": 4, "compute_70": 4}, "535.183.01", "failed"),
    ],
    ids=["older PTX", "no PTX", "newer PTX", "a driver too old to compile it"],
)
def test_a_built_extension_may_run_through_ptx(verify, rtx_4090, tmp_path, code, driver, outcome):
    rtx_4090.kernel_module(driver)
    (tmp_path / "site/ops").mkdir(parents=True)
    (tmp_path / "site/ops/_C.so").write_bytes(elf(code))

    report = verify(CONVOLVED, modules=("ops",))

    assert report.verdict == outcome
    assert any("PTX on first use" in note for note in report.notes) == (outcome != "failed")


@pytest.mark.parametrize(
    ("variables", "ignored"),
    [
        ({}, ["cuda:1"]),
        ({"HIP_VISIBLE_DEVICES": "1,0"}, ["cuda:0"]),
        ({"ROCR_VISIBLE_DEVICES": "0"}, []),
        ({"ROCR_VISIBLE_DEVICES": "1,0", "CUDA_VISIBLE_DEVICES": "1,0"}, ["cuda:1"]),
        ({"ROCR_VISIBLE_DEVICES": "GPU-4b2c1a9f"}, ["gfx1103"]),
    ],
)
def test_a_ryzens_graphics_are_left_out_by_index(verify, system, monkeypatch, variables, ignored):
    for _ in range(9):  # The processor's own nodes, which put the GPUs at 9 and 10.
        system.kfd_node("0", 0, simds=0)
    system.kfd_node("73df", 100301)
    system.kfd_node("15bf", 110003)
    system.write("dev/kfd")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

    verify(CONVOLVED, cuda=None)

    assert verify.ignored == ignored


def retry(tmp_path, gpu, torch, failure):
    (tmp_path / "requirements.txt").write_text("torch\n")
    description = Description(gpu=(gpu,), platform="linux-x86_64")
    plan = prepare(Request(str(tmp_path), **vars(description), torch=torch), Progress(), tmp_path)
    plan = plan.plan()
    return next_candidate(plan, Report("failed", (failure,)), [plan.candidate])


@pytest.mark.parametrize(
    ("gpu", "failure", "retried"),
    [
        ("rtx 4090", failed("training step", NVRTC), False),
        ("rtx 4090", failed("convolution float32", "CUDNN_STATUS_EXECUTION_FAILED"), True),
        ("a100", failed("training step", NVRTC), True),
        ("a100", failed("convolution float32", "off by 1", "wrong"), True),
        ("a100", failed("convolution float32", "off by 1", "machine"), False),
        ("a100", failed("convolution float32", "no answer", "hang"), False),
    ],
)
def test_no_retry_goes_to_a_build_that_would_fail_too(tmp_path, gpu, failure, retried):
    """Every build of torch 1.12 has a CUDA that is older than the RTX 4090."""
    assert bool(retry(tmp_path, gpu, "1.12.1", failure)) is retried
