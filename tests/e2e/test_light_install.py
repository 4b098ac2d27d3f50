"""A default install is small, and fetches what conda-forge needs on first use."""

import importlib.metadata
import os
import subprocess
import sys

import pytest
from uv import find_uv_bin

from envbuilder.install.cache import Usage
from envbuilder.machine.host import this_platform
from tests.support.driver import simulated_driver
from tests.support.server import IndexServer
from tests.support.torch import ROOT, envbuild, torch_wheel

pytestmark = [
    pytest.mark.e2e,
    pytest.mark.skipif(this_platform() != "linux-x86_64", reason="the limits are for Linux"),
]


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    """A venv with envbuild as pip would leave it, bytecode included."""
    venv = tmp_path_factory.mktemp("light")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    options = ("--compile-bytecode", "--reinstall-package=envbuilder", f"--python={venv}")
    subprocess.run([find_uv_bin(), "pip", "install", *options, ROOT], check=True)
    return venv


@pytest.fixture
def run(install, tmp_path):
    """Run it with no conda, no other Python and empty folders. Only torch is a tiny stand-in."""
    (tmp_path / "app").mkdir()
    (tmp_path / "app/requirements.txt").write_text("torch\n")
    with IndexServer() as torch:
        torch.add_torch("cpu", torch_wheel("2.14.1", "cpu", requires=()))
        env = {
            **simulated_driver(tmp_path / "driver", gpus=()),
            **dict.fromkeys(("PYTHONPATH", "CONDA_EXE", "MAMBA_EXE"), ""),
            **dict.fromkeys(("PATH", "PYENV_ROOT"), os.devnull),
            "ENVBUILD_CACHE_DIR": str(tmp_path / "cache"),
            "ENVBUILD_DATA_DIR": str(tmp_path / "data"),
            "ENVBUILD_TORCH_INDEX": torch.url,
        }
        program = (install / "bin/python", "-I", ROOT / "tests/support/launcher.py")

        def call(*arguments):
            flags = ("--torch=2.14.1", "--json")
            done = envbuild(*arguments, *flags, program=program, env=env, cwd=tmp_path / "app")
            assert done.code == 0, done.said
            return done

        yield call


def test_a_default_install_is_within_its_budget(install):
    sites = [str(site) for site in install.glob("lib/python3*/site-packages")]
    names = {package.name for package in importlib.metadata.distributions(path=sites)}

    assert "envbuilder" in names
    assert len(names) <= 32, sorted(names)
    assert Usage.of(install).size <= 90e6


def test_a_venv_on_a_fetched_python_and_a_conda_lock(run, tmp_path):
    version = "3.13" if sys.version_info[:2] == (3, 12) else "3.12"

    created = run("create", f"--python={version}")

    assert created.json["verdict"] == "cpu-verified"
    assert "Fetching py-rattler" in created.said
    assert (tmp_path / "app/.venv/bin/python").resolve().is_relative_to(tmp_path / "data")
    assert not list(tmp_path.glob("cache/tools/conda-lock-*"))

    locked = run("lock", "--backend=conda", f"--python={version}")

    (lock,) = tmp_path.glob("app/lockfiles/*/conda-lock.yml")
    assert f"/python-{version}." in lock.read_text()
    assert list(tmp_path.glob("cache/tools/conda-lock-*/bin/conda-lock"))
    assert "Fetching py-rattler" not in locked.said
