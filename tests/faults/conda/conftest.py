"""The bench again, with the conda back end, real micromamba and a channel of tiny packages."""

import json
import shutil

import pytest

from envbuilder.config.settings import load_settings
from envbuilder.tools import rattler
from envbuilder.util.progress import Progress
from tests.faults.bench import Bench, state
from tests.support.channel import SITE, Channel

MARK = pytest.mark.faults if shutil.which("micromamba") else pytest.mark.e2e
"""On a machine without micromamba, these tests have to download it."""


class CondaBench(Bench):
    stall_seconds = 2

    def __init__(self, folder, server, program):
        super().__init__(folder, server)
        self.channel = Channel(server)
        self.channel.add_module("six", "1.16.0")
        self.channel.add_module("plots", "1.0")
        self.env |= {"CONDA_EXE": str(program), "ENVBUILD_CONDA_CHANNEL": self.channel.url}
        (home := folder / "home").mkdir()
        self.env |= {"HOME": str(home), "UV_HTTP_RETRIES": "0", "NO_PROXY": "127.0.0.1"}
        (self.project / "requirements.txt").unlink()
        self.declare("six")

    def declare(self, *packages):
        document = {"dependencies": ["pytorch", *packages]}
        (self.project / "environment.yml").write_text(json.dumps(document))

    def want(self, files=None):
        if files:
            self.channel.add_module("plots", "1.0", files=files)
        self.declare("six", "plots")

    def build_earlier(self, *flags):
        """Build an environment, and lock a larger one. Gives the state of the first."""
        before = super().build_earlier(*flags)
        self.succeed("lock")
        return before

    def module(self, name, prefix=None):
        return (prefix or self.prefix) / SITE / f"{name}.py"

    def assert_nowhere(self, *secrets):
        for folder in (self.project, self.cache, self.temporary):
            for name, content in state(folder).items():
                assert not any(secret in f"{name} {content}" for secret in secrets), name


@pytest.fixture(scope="session")
def micromamba(tmp_path_factory):
    """The machine's own, or one from conda-forge. It is fetched before any test is isolated."""
    if found := shutil.which("micromamba"):
        return found
    folder = tmp_path_factory.mktemp("micromamba")
    settings = load_settings({"cache-dir": folder / "cache"})
    rattler.fetch("micromamba", folder / "env", settings, Progress())
    return folder / "env/bin/micromamba"


@pytest.fixture
def bench(tmp_path, server, micromamba):
    with CondaBench(tmp_path, server, micromamba) as made:
        yield made
