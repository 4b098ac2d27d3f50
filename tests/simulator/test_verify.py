"""`verify` and `doctor` with real torch on simulated cards."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from envbuilder.doctor.diagnosis import diagnose
from envbuilder.doctor.evidence.from_environment import read_report
from envbuilder.machine.model import Access
from envbuilder.machine.reading import Reading
from envbuilder.plan.model import wanted_gpus
from envbuilder.util.progress import Progress
from envbuilder.verify.runner import ProbeJob
from envbuilder.verify.verification import run_verification
from tests.machine.system import NO_LIBRARY, T4
from tests.simulator.machine import EXCLUSIVE, FREE, FULL, NEARLY_FULL, Card
from tests.simulator.reports import detail, devices, problems
from tests.support.torch import ROOT, envbuild

pytestmark = pytest.mark.e2e
BUSY, WARNING = ("skipped", "busy"), ("skipped", "error")


@pytest.fixture
def command(simulator, environment):
    def run(name, *cards, env=None, **machine):
        variables = simulator.machine(*cards, **machine) | (env or {})
        return envbuild(name, environment["prefix"], "--json", real_probe=True, env=variables)

    return run


def causes(document):
    return [finding["cause"] for finding in document["findings"]]


def test_ten_cards_are_all_checked_within_the_limit_of_eight_peers(command):
    report = command("verify", *[FREE] * 10).json

    assert (report["verdict"], problems(report), report["notes"]) == ("gpu-verified", {}, [])
    for name in ("convolution float32", "convolution bfloat16", "runtime compilation", "LSTM"):
        assert devices(report, name, "passed") == [f"cuda:{index}" for index in range(10)]
    assert detail(report, "copy between GPUs") == "round a ring of 10"


def test_each_kind_of_busy_card_is_skipped_and_the_others_decide(command):
    run = command("verify", EXCLUSIVE, FREE, NEARLY_FULL, Card(fault="fills up"), FREE)

    assert (run.code, run.json["verdict"]) == (0, "gpu-verified")
    assert problems(run.json) == {
        ("open GPU", "cuda:0"): BUSY,
        ("open GPU", "cuda:2"): BUSY,
        ("convolution float32", "cuda:3"): BUSY,
    }
    assert devices(run.json, "DataLoader", "passed") == ["cuda:1", "cuda:4"]


def test_cudnn_switched_off_fails_although_the_values_are_right(command):
    run = command("verify", FREE, cudnn=False)

    assert (run.code, run.json["verdict"]) == (5, "failed")
    assert devices(run.json, "convolution float32", "failed") == ["cuda:0"]
    assert detail(run.json, "convolution float32").startswith("cuDNN did not do the work")


def test_rounding_and_a_job_scripts_variables_fail_nothing(command, tmp_path):
    (long := tmp_path / ("t" * 100)).mkdir()
    env = {"TORCH_CUDNN_V8_API_DISABLED": "1", "TMPDIR": str(long)}

    report = command("verify", Card(fault="rounds like Winograd"), env=env).json

    assert report["verdict"] == "gpu-verified"
    assert detail(report, "convolution float32").endswith(("error 1e-02", "error 2e-02"))
    assert "TORCH_CUDNN_V8_API_DISABLED" in detail(report, "convolution bfloat16")
    # Recent Pythons put the socket elsewhere, and then the loader works.
    assert problems(report) in ({}, {("DataLoader", "cuda:0"): WARNING})
    assert detail(report, "DataLoader").endswith(("set a shorter TMPDIR", "2 workers"))


def test_an_optional_check_warns_of_an_error_and_fails_on_wrong_values(command):
    cards = Card(fault="FFT raises"), Card(fault="wrong FFT")

    report = command("verify", *cards).json

    assert report["verdict"] == "failed"
    assert problems(report) == {("FFT", "cuda:0"): WARNING, ("FFT", "cuda:1"): ("failed", "wrong")}


def test_a_corrupted_copy_is_the_machines_fault(command):
    report = command("verify", FREE, Card(fault="loses copies")).json

    assert problems(report) == {("copy between GPUs", "cuda"): ("failed", "machine")}


def test_a_card_that_nvrtc_rejects_is_a_warning_that_doctor_explains(command):
    card = Card("10.9")  # It runs the build's sm_100 code, and no NVRTC knows it.

    report = command("verify", card).json
    diagnosis = command("doctor", card).json

    assert report["verdict"] == "gpu-verified"
    assert problems(report) == {("runtime compilation", "cuda:0"): WARNING}
    assert "invalid value for --gpu-architecture" in detail(report, "runtime compilation")
    assert len(detail(report, "runtime compilation")) < 1100
    assert causes(diagnosis)[0] == "jit_toolchain_too_old"


def test_doctor_blames_busy_cards_only_when_none_is_free(command):
    one_free = command("doctor", NEARLY_FULL, FREE)
    none_free = command("doctor", FULL)

    assert one_free.json["verdict"] == "gpu-verified"
    assert set(causes(one_free.json)) <= {"shm_too_small"}  # Which is true of some containers.
    assert none_free.json["verdict"] == "inspected"
    assert "oom" in causes(none_free.json)[0]


SLOW = Reading("nvml", problems=("No answer.",), broken=True, timed_out=True)


@pytest.mark.parametrize("nvml", [NO_LIBRARY, SLOW], ids=["absent", "slow"])
def test_a_passed_probe_outranks_nvml(simulator, environment, system, catalog, nvml):
    if nvml is NO_LIBRARY:  # A container that was given CUDA alone.
        system.container()
        system.card(T4, driver="nvidia")
        system.kernel_module("595.45.04")
        system.write("dev/nvidia0")
    here = system.detect(nvml)
    variables = simulator.machine(Card("7.5", free_mib=100), Card("7.5"))
    del variables["LD_LIBRARY_PATH"]
    job = ProbeJob(Path(environment["prefix"], "bin/python"), variables)

    wanted = wanted_gpus([here], "")
    report = run_verification(job, here, wanted, catalog, Progress(), described=False)

    assert here.access is Access.BROKEN
    assert report.verdict == "gpu-verified", report.failures
    assert [(check.device, check.problem) for check in report.warnings] == [("cuda:0", "busy")]
    assert report.notes[1].startswith("CUDA works, although")
    assert diagnose(read_report(report, (here,)), catalog).faults == []


@pytest.mark.parametrize(("cards", "outcome"), [([FREE], "3 passed"), ([], "3 errors")])
def test_the_tests_for_hardware_pass_on_a_card_and_never_skip(
    simulator, environment, cards, outcome
):
    python = str(Path(environment["prefix"], "bin/python"))
    env = {**os.environ, **simulator.machine(*cards), "ENVBUILD_TEST_PYTHON": python}
    pytest_gpu = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "tests/test_gpu.py"]

    run = subprocess.run(pytest_gpu, env=env, cwd=ROOT, capture_output=True, text=True)

    assert f"{outcome} in " in run.stdout.splitlines()[-1], run.stdout
