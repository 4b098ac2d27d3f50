"""The real probe, with a torch that misbehaves."""

import ast
import shutil
import subprocess
import sys
import venv
from pathlib import Path
from unittest.mock import MagicMock, Mock

import pytest

from envbuilder.project.model import Smoke
from envbuilder.util.progress import Progress
from envbuilder.verify import probe as checks
from envbuilder.verify.runner import PROBE, ProbeJob, run_probe

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
CRASH = "import os; os.kill(os.getpid(), 11)"


@pytest.fixture
def probe(tmp_path):
    venv.create(tmp_path, symlinks=True)

    def run(torch, device="cpu", **options):
        if torch is not None:
            (site,) = tmp_path.glob("lib/python3*/site-packages")
            (site / "torch.py").write_text(f"__version__ = '2.0.0'\n{torch}")
        report = run_probe(ProbeJob(tmp_path / "bin/python", **options), device, 1, Progress())
        assert report.verdict == "failed"
        return {check.name: check.detail for check in report.failures}

    return run


def test_a_missing_torch(probe):
    assert probe(None) == {"import torch": "ModuleNotFoundError: No module named 'torch'"}


def test_a_crash_on_import_names_the_signal_and_the_last_words(probe):
    failures = probe(f"print('about to load libtorch', flush=True); {CRASH}")

    assert failures == {"import torch": "crashed (SIGSEGV) about to load libtorch"}


def test_a_hang_is_a_failure_of_that_check(probe):
    assert probe("import time; time.sleep(600)", time_limit=3) == {"import torch": "hung for 3 s"}


def test_the_checks_after_a_crash_still_run(probe):
    failures = probe(f"class cuda:\n    def init(): {CRASH}", "cuda")

    assert failures["open GPU"].startswith("crashed (SIGSEGV)")
    assert "AttributeError" in failures["matrix product"]


def test_leaving_with_status_zero_is_no_pass(probe):
    assert probe("import os; os._exit(0)") == {"import torch": "crashed (exit status 0)"}


def test_a_smoke_test_named_like_an_optional_check_still_runs_and_fails(probe):
    failures = probe("", smoke=Smoke("FFT", "raise OSError('no data')"))

    assert failures["FFT"] == "OSError: no data"


def test_something_that_is_not_a_python():
    report = run_probe(ProbeJob(Path(shutil.which("true"))), "cpu", 0, Progress())

    assert [check.name for check in report.failures] == ["start Python"]


def test_the_probe_stands_alone(tmp_path):
    tree = ast.parse(PROBE.read_text(), feature_version=(3, 7))
    modules = [a.name for n in ast.walk(tree) if isinstance(n, ast.Import) for a in n.names]
    modules += [n.module for n in ast.walk(tree) if isinstance(n, ast.ImportFrom)]
    (copy := tmp_path / "copy.py").write_text(PROBE.read_text())

    run = subprocess.run([sys.executable, "-S", copy], capture_output=True, text=True)

    assert {name.split(".")[0] for name in modules} <= sys.stdlib_module_names
    assert (run.returncode, run.stdout.splitlines()[-1]) == (5, "failed")


def test_a_long_error_keeps_its_end(probe):
    failures = probe("raise RuntimeError('source ' * 2000 + 'the cause')")

    assert failures["import torch"].startswith("RuntimeError: source")
    assert failures["import torch"].endswith("the cause")
    assert len(failures["import torch"]) < 1100


def test_the_cpu_checks_hide_gpus_with_a_value_that_windows_keeps(probe):
    failures = probe("import os; raise OSError(os.environ['CUDA_VISIBLE_DEVICES'])")

    assert failures == {"import torch": "OSError: -1"}


def test_an_apple_gpu_that_cannot_allocate_is_skipped(monkeypatch):
    torch = Mock()
    torch.empty.side_effect = RuntimeError("MPS backend out of memory (MPS allocated: 0 bytes)")
    monkeypatch.setattr(checks, "torch", torch)

    result = checks.attempt(checks.OPEN, "mps", lambda: checks.open_gpu("mps"))

    assert (result["status"], result["problem"]) == ("skipped", "busy")


@pytest.mark.parametrize(("device", "problem"), [("mps", None), ("cuda:0", "error")])
def test_only_mps_may_lack_complex_numbers(monkeypatch, device, problem):
    transforms = Mock()
    transforms.rfft.side_effect = TypeError(
        "Trying to convert ComplexFloat to the MPS backend but it does not have support for that "
        "dtype."
    )
    monkeypatch.setattr(checks, "torch", MagicMock())
    monkeypatch.setitem(sys.modules, "torch.fft", transforms)

    result = checks.attempt("FFT", device, lambda: checks.fft(device))

    assert (result["status"], result["problem"]) == ("skipped", problem)
