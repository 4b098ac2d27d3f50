"""Environments of tiny wheels, really broken."""

import os
import shlex
import shutil
import sys
from dataclasses import replace

import pytest

from envbuilder.doctor.collector import describe_error
from envbuilder.doctor.diagnosis import diagnose
from envbuilder.doctor.evidence.model import EnvironmentFacts, Evidence
from envbuilder.machine.model import Machine
from tests.support import driver
from tests.support.torch import ROOT, envbuild, snapshot, torch_wheel, vision_wheel
from tests.support.wheels import wheel

T4 = ("Tesla T4", "7.5", 15360)


def torch(**options):
    return torch_wheel("2.10.0", "cu128", labelled=False, **options)


def found(run):
    """Without what the machine that runs the tests may add."""
    return [f["cause"] for f in run.json["findings"] if f["cause"] != "shm_too_small"]


def test_a_healthy_environment_has_no_findings_and_is_left_as_it_is(patient):
    patient.install(torch(), vision_wheel("2.10.0"), wheel("numpy", "2.3.0"))
    patient.plug_in(T4)
    before = snapshot(patient.prefix)

    run = patient.doctor("--fix", "--yes")

    assert (found(run), run.json["verdict"]) == ([], "gpu-verified")
    assert run.code == len(run.json["findings"])
    assert snapshot(patient.prefix) == before


def test_a_described_gpu_is_judged_from_the_libraries(patient):
    patient.install(torch_wheel("2.14.1", "cu130", labelled=False))

    run = patient.doctor("--gpu", "v100")

    assert (run.code, found(run)) == (1, ["gpu_too_old"])
    assert "torch==2.14.1+cu126" in run.json["findings"][0]["fix"]


def test_a_torch_on_pythonpath_is_seen_in_front_of_the_environments(patient, tmp_path):
    patient.install(torch())
    shutil.copytree(patient.site / "torch", tmp_path / "stray" / "torch")
    keep = str(ROOT)

    run = patient.doctor(env={"PYTHONPATH": os.pathsep.join([str(tmp_path / "stray"), keep])})

    assert found(run) == ["mixed_torch_installs"]
    assert run.json["findings"][0]["commands"] == [f"export PYTHONPATH={shlex.quote(keep)}"]


def test_a_library_that_is_loaded_from_the_library_path_is_named(patient, tmp_path):
    loader = "import ctypes; ctypes.CDLL('libcudnn.so.9'); FACTS = {}"
    patient.install(torch(files={"torch/__init__.py": loader}))
    own = patient.env["LD_LIBRARY_PATH"]
    (other := tmp_path / "cuda").mkdir()
    shutil.copy(f"{own.split(':')[0]}/libnvidia-ml.so.1", other / "libcudnn.so.9")

    run = patient.doctor("--fix", "--yes", env={"LD_LIBRARY_PATH": f"{other}:{own}"})

    finding = run.json["findings"][0]
    assert (finding["cause"], finding["confidence"]) == ("system_lib_shadowing", "certain")
    assert f"{other}/libcudnn.so.9 is loaded, through LD_LIBRARY_PATH" in finding["evidence"][0]
    assert finding["commands"] == [f"export LD_LIBRARY_PATH={shlex.quote(own)}"]
    assert (run.code, run.json["repair"]["status"]) == (1, "manual")


def test_a_torch_that_crashes_on_import_is_still_read_from_its_files(patient):
    files = {
        "torch/__init__.py": "import os; os.abort()",
        "torch/version.py": "__version__ = '2.10.0+cu128'\ncuda: Optional[str] = '12.8'\n",
    }
    patient.install(torch(files=files, requires=["nvidia-nccl-cu12==2.27.5"]))
    patient.install(wheel("nvidia-nccl-cu12", "2.18.1"))

    run = patient.doctor()

    assert (run.json["facts"]["torch"], run.json["facts"]["variant"]) == ("2.10.0", "cu128")
    assert found(run) == ["nvidia_wheel_conflict"]


def test_a_torch_that_is_half_removed_is_installed_again(patient):
    patient.install(torch())
    (patient.site / "torch/__init__.py").unlink()

    run = patient.doctor("--fix", "--yes")

    assert (found(run), run.json["repair"]["status"]) == (["damaged_install"], "repaired")
    assert run.json["repair"]["steps"][-1].endswith("torch==2.10.0")


def test_an_extension_that_does_not_load_is_found_by_importing_it(patient):
    files = {
        "fused/__init__.py": "raise ImportError('_C.so: undefined symbol: _ZN3c104cuda')",
        "fused/_C.abi3.so": "",
    }
    patient.install(torch(), wheel("fused", "1.0", requires=["torch"], files=files))

    run = patient.doctor()

    assert found(run) == ["extension_abi_mismatch"]
    assert "fused cannot be imported" in run.json["findings"][0]["evidence"][0]


def test_the_cause_at_the_end_of_a_long_import_error_is_read(patient):
    error = "It did not load. " + "Some advice. " * 200 + "_C.so: undefined symbol: _ZN3c104cuda"
    files = {"fused/__init__.py": f"raise ImportError({error!r})", "fused/_C.abi3.so": ""}
    patient.install(torch(), wheel("fused", "1.0", requires=["torch"], files=files))

    assert found(patient.doctor()) == ["extension_abi_mismatch"]


def test_both_ends_of_a_long_error_are_kept():
    said = describe_error(OSError("a" * 1000 + "z" * 1000))

    assert said == "OSError: " + "a" * 291 + " ... " + "z" * 700


def test_a_failure_that_no_rule_knows_is_not_passed_as_healthy(patient):
    patient.install(torch(files={"torch/__init__.py": "raise ValueError('out of cheese')"}))

    run = patient.doctor()

    assert (run.code, found(run)) == (1, ["unexplained_failure"])


def test_a_broken_driver_comes_first(patient):
    patient.install(torch())
    patient.plug_in(T4, init_error=driver.MISMATCH)

    assert found(patient.doctor()) == ["driver_library_mismatch"]


def test_a_failed_verification_shows_the_diagnosis(patient):
    patient.install(torch(on_gpu="CUDA error: CUBLAS_STATUS_ALLOC_FAILED"))
    patient.plug_in(T4)

    run = envbuild("verify", patient.prefix, env=patient.env)

    assert (run.code, "[oom_masked]" in run.said) == (5, True)


def test_a_failed_creation_shows_the_diagnosis(patient, tmp_path):
    error = "CUDA error: system not yet initialized"
    patient.server.add(torch_wheel("2.12.0", "cu130", labelled=False, on_gpu=error))
    (tmp_path / "requirements.txt").write_text("torch==2.12.0")
    patient.plug_in(T4)

    run = envbuild("create", tmp_path, "--python", sys.executable, "--json", env=patient.env)

    assert (run.code, found(run)) == (5, ["fabric_manager"])


@pytest.mark.parametrize(
    ("shm", "used", "causes"),
    [(64, 300, ["shm_too_small"]), (8192, 15000, ["oom_masked"]), (8192, 300, [])],
)
def test_scarce_memory_is_a_fault_before_any_error(catalog, tmp_path, shm, used, causes):
    environment = EnvironmentFacts(tmp_path, tmp_path, "venv", tmp_path, tmp_path)
    evidence = Evidence(
        (Machine("linux-x86_64"),),
        memory=((used, 15360),),
        environment=replace(environment, shm_mib=shm),
    )

    assert [finding.cause.code for finding in diagnose(evidence, catalog).findings] == causes


def test_a_program_that_is_no_python_is_refused():
    run = envbuild("doctor", shutil.which("true"))

    assert (run.code, "does not run as Python" in run.said) == (2, True)
