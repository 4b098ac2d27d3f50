"""An image's probe, whole and as the user data shortens it, with real torch on simulated cards."""

import json
import os
import subprocess
import tarfile
from pathlib import Path

import pytest

from envbuilder.commands.session import prepare
from envbuilder.config.request import Request
from envbuilder.image.contents import assemble
from envbuilder.image.folder import write_folder
from envbuilder.image.formats import all_files
from envbuilder.image.model import ImageOptions
from envbuilder.lockfile.model import Lock, Pin
from envbuilder.util.progress import Progress
from tests.image.userdata import unpack
from tests.simulator.machine import EXCLUSIVE, FREE, FULL, WRONG
from tests.simulator.reports import devices, problems

pytestmark = pytest.mark.e2e


@pytest.fixture
def probe(simulator, environment, tmp_path):
    """Run the check that an image's `verify` step runs, and return its exit status and report."""
    project = Path(environment["prefix"]).parent
    plan = prepare(Request(str(project), gpu=("a10",)), Progress(), tmp_path).plan()
    lock = Lock(plan.build, plan.python, "2.28", (Pin("torch", plan.torch_version),), ())
    files = all_files(assemble(plan, lock, [], ImageOptions(("cloud-init",))), plan)
    write_folder(tmp_path / "whole", files)
    unpack(files["user-data.gz"], tmp_path / "root")
    with tarfile.open(next((tmp_path / "root").rglob("*.tar.xz"))) as archive:
        archive.extractall(tmp_path / "short", filter="data")

    def run(form, *cards):
        python, report = Path(environment["prefix"], "bin/python"), tmp_path / "report.json"
        command = [python, "-I", tmp_path / form / "check/run.py", "target", report]
        env = {**os.environ, **simulator.machine(*cards)}
        status = subprocess.run(command, env=env, capture_output=True).returncode
        return status, json.loads(report.read_text())

    return run


@pytest.mark.parametrize("form", ["whole", "short"])
def test_busy_cards_are_skipped_and_the_free_one_decides(probe, form):
    status, report = probe(form, FULL, EXCLUSIVE, FREE)

    assert (status, report["verdict"]) == (0, "gpu-verified")
    assert devices(report, "open GPU", "skipped") == ["cuda:0", "cuda:1"]
    assert devices(report, "convolution float16", "passed") == ["cuda:2"]


@pytest.mark.parametrize(("form", "verdict"), [("whole", "inspected"), ("short", "cpu-verified")])
def test_with_no_card_free_nothing_fails_and_no_gpu_is_claimed(probe, form, verdict):
    status, report = probe(form, FULL)

    assert (status, report["verdict"]) == (0, verdict)
    assert problems(report) == {("open GPU", "cuda:0"): ("skipped", "busy")}


def test_the_short_probe_catches_a_wrong_kernel(probe):
    status, report = probe("short", WRONG)

    assert (status, report["verdict"]) == (5, "failed")
    assert problems(report) == {("convolution float32", "cuda:0"): ("failed", "wrong")}
