import shutil

import pytest

from envbuilder.machine.host import this_platform
from tests.simulator.machine import Simulator
from tests.support.driver import simulated_driver
from tests.support.torch import envbuild


@pytest.fixture(scope="package")
def environment(real_settings, tmp_path_factory):
    """What `create` says of a real torch and NumPy, which it built with no GPU in sight."""
    if this_platform() != "linux-x86_64":
        pytest.skip("the simulator is for torch's Linux x86-64 builds")
    folder = tmp_path_factory.mktemp("torch")
    (folder / "requirements.txt").write_text("torch\nnumpy\n")
    env = {**real_settings, **simulated_driver(folder / "driver", gpus=())}
    flags = ("--gpu=a10", "--json")
    run = envbuild("create", folder, *flags, real_probe=True, env=env)
    assert run.code == 0, run.said
    yield run.json
    shutil.rmtree(folder)


@pytest.fixture(scope="package")
def simulator(environment, tmp_path_factory):
    return Simulator(tmp_path_factory.mktemp("cuda"), environment["prefix"])


@pytest.fixture
def folder(tmp_path):
    """A folder for a real environment, which is too large to leave behind."""
    yield tmp_path
    shutil.rmtree(tmp_path)
