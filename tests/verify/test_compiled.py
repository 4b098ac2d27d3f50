"""The real probe on real shared libraries, which link to a stand-in for torch's."""

import os
import shlex
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from envbuilder.util.progress import Progress
from envbuilder.verify.compiled import linked_to_torch, with_mismatch_failed
from envbuilder.verify.runner import ProbeJob, run_probe

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="links ELF libraries")

TORCH = """
import ctypes, pathlib
__version__ = "2.0.0"
ctypes.CDLL(str(pathlib.Path(__file__).with_name("libc10.so")))
class ops:
    loaded_libraries = set()
    def load_library(path):
        try:
            ctypes.CDLL(path)
        except OSError as error:
            raise OSError("Could not load this library") from error
        ops.loaded_libraries.add(path)
"""
OF_THIS_TORCH, OF_ANOTHER = "_ZN3c104thisEv", "_ZN3c107anotherEv"


def link(library, code, *needs):
    library.parent.mkdir(exist_ok=True)
    source = library.with_name("source.c")
    source.write_text(code)
    compiler = shlex.split(os.environ.get("CC") or "cc")
    flags = ["-shared", "-fPIC", f"-Wl,-soname,{library.name}", "-Wl,--no-as-needed"]
    subprocess.run([*compiler, *flags, "-o", library, source, *needs], check=True)


@pytest.fixture
def site(tmp_path):
    venv.create(tmp_path, symlinks=True)
    (site,) = tmp_path.glob("lib/python3*/site-packages")
    link(site / "torch/libc10.so", f"void {OF_THIS_TORCH}(void) {{}}")
    (site / "torch/__init__.py").write_text(TORCH)
    return site


def add(site, library, symbol, *needs, on_import=""):
    code = f"void {symbol}(void); void use(void) {{ {symbol}(); }}"
    link(site / library, code, site / "torch/libc10.so", *needs)
    (site / library).with_name("__init__.py").write_text(on_import)


def loads(site):
    report = run_probe(ProbeJob(site.parents[2] / "bin/python"), "cpu", 0, Progress())
    checks = map(with_mismatch_failed, report.checks)
    return {check.name: check for check in checks if check.id.startswith("load ")}


def test_only_other_packages_libraries_that_need_torch_are_found(site):
    add(site, "ops/_C.so", OF_THIS_TORCH)
    add(site, "torch/libshm.so", OF_THIS_TORCH)
    link(site / "plain/fast.so", 'const char *talk = "it mentions libc10.so";')
    (site / "plain/script.so").write_text("INPUT(libc10.so)")

    assert list(linked_to_torch(site.parents[2])) == [Path("ops/_C.so")]


def test_a_package_for_another_torch_fails_even_if_its_import_hides_that(site):
    add(site, "good/_C.so", OF_THIS_TORCH)
    add(site, "stale/_C.so", OF_ANOTHER)

    checks = loads(site)

    assert (checks["load good"].status, checks["load good"].detail) == ("passed", "_C.so")
    assert checks["load stale"].status == "failed"
    assert f"undefined symbol: {OF_ANOTHER}" in checks["load stale"].detail


def test_a_package_that_chooses_among_its_libraries_is_left_to_choose(site):
    add(site, "both/a_other.so", OF_ANOTHER)
    choice = "import torch; torch.ops.load_library(__path__[0] + '/b_this.so')"
    add(site, "both/b_this.so", OF_THIS_TORCH, on_import=choice)

    check = loads(site)["load both"]

    assert (check.status, check.detail) == ("passed", "b_this.so")


def test_other_errors_warn_and_an_absent_driver_does_not(site, tmp_path):
    for name in ("libcuda.so.0", "libavutil.so.0"):  # No machine has these versions.
        link(tmp_path / "gone" / name, "int x;")
    add(site, "kernels/_C.so", OF_THIS_TORCH, tmp_path / "gone/libcuda.so.0")
    add(site, "video/_C.so", OF_THIS_TORCH, tmp_path / "gone/libavutil.so.0")
    for release in ("4", "5"):
        add(site, f"optional/ffmpeg{release}.so", OF_THIS_TORCH, tmp_path / "gone/libavutil.so.0")

    checks = loads(site)

    assert (checks["load optional"].status, checks["load optional"].is_warning) == (
        "skipped",
        False,
    )
    assert (checks["load kernels"].status, checks["load kernels"].is_warning) == ("skipped", False)
    assert checks["load video"].is_warning
    assert "libavutil.so.0" in checks["load video"].detail
