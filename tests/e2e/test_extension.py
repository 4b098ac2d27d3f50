"""A real CUDA extension, compiled on a machine that has no CUDA toolkit."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.driver import simulated_driver
from tests.support.torch import envbuild

pytestmark = pytest.mark.e2e
NEW, OLD = "2.16.0", "2.1.0"
WITHOUT_SYSTEM_TOOLKITS = (
    "import pathlib; from envbuilder import cli; "
    "from envbuilder.install.compiling import compilers; "
    "compilers.SYSTEM_TOOLKITS = pathlib.Path('/nonexistent'); cli.main()"
)


@pytest.fixture(scope="module")
def create(real_settings, tmp_path_factory):
    """Create an environment under `research`, for an A100, which is no nvcc's default target."""
    folder = tmp_path_factory.mktemp("research")
    path = [entry for entry in os.get_exec_path() if not Path(entry, "nvcc").exists()]
    env = {**real_settings, **simulated_driver(folder / "driver", gpus=())}
    env |= {"PATH": os.pathsep.join(path), "CUDA_HOME": "", "CUDA_PATH": ""}

    def run(torch, *flags):
        project = folder / torch
        if not project.exists():
            shutil.copytree(Path(__file__).with_name("extension"), project / "doubler")
            (project / "requirements.txt").write_text(f"torch=={torch}\n./doubler\n")
        flags = ("--gpu=a100", "--python=3.11", "--json", "--verbose", *flags)
        program = (sys.executable, "-c", WITHOUT_SYSTEM_TOOLKITS)
        result = envbuild("create", project, *flags, program=program, env=env, cwd=project)
        assert result.code == 0, result.said
        details = {check["name"]: check["detail"] for check in result.json["checks"]}
        assert details["import extensions"] == "doubler"
        assert details["doubler code"].startswith("sm_80 code in doubler")
        left = sorted(file.name for file in (project / "doubler").iterdir())
        assert left == ["doubler.cu", "include", "setup.py"]
        return result

    yield run
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def first(create):
    return create(NEW)


def test_cuda_13_comes_from_pypi(first, real_settings):
    assert f"Compiling with nvcc 13.2 ({real_settings['ENVBUILD_DATA_DIR']}" in first.said


def test_cuda_12_comes_from_conda_forge(create, real_settings):
    run = create(OLD)

    assert f"Compiling with nvcc 12.1 ({real_settings['ENVBUILD_DATA_DIR']}" in run.said


def test_a_second_environment_does_not_compile_it_again(create, first):
    second = create(NEW, "--backend=conda", "--prefix=second")

    assert "Building doubler" in first.said
    assert "Building doubler" not in second.said
    assert "doubler is not compiled again" in second.said
