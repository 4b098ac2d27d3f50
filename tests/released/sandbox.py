"""A folder, a machine and loopback indexes, in which any version of envbuild can be run."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.driver import simulated_driver
from tests.support.torch import PYTHON, ROOT, envbuild
from tests.support.wheels import Artifact

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/release.json"))

# The loopback server answers for these as a proxy, so that no stored file holds its port.
INDEX_URL = "http://index.invalid/simple"
TORCH_INDEX = "http://torch.invalid"
CONDA_CHANNEL = "http://channel.invalid/forge"


def read_json(path):
    return json.loads(path.read_text("utf-8"))


def each_entry(file, quick=()):
    """Parametrize a test with each release's entries in a file. All but `quick` are `slow`."""
    cases = [
        pytest.param(
            samples,
            name,
            entry,
            id=f"{samples.name}-{name}",
            marks=() if quick == "all" or name in quick else pytest.mark.slow,
        )
        for samples in RELEASES
        for name, entry in read_json(samples / file).items()
    ]
    return pytest.mark.parametrize(("samples", "name", "recorded"), cases)


def succeeded(run):
    """Return the JSON document of a command that must have exited 0."""
    assert run.code == 0, run.said
    return run.json


class Sandbox:
    """Runs envbuild against a release's frozen indexes and catalog, on a simulated T4.

    The shipped catalog and the tiny wheels of `tests/support` change with time. These do not.
    """

    def __init__(self, samples, folder, server):
        if sysconfig.get_platform() != "linux-x86_64":
            pytest.skip("the samples were written on Linux x86-64")
        self.samples, self.folder, self.server = samples, folder, server
        self.python = read_json(samples / "release.json")["python"]
        self.variables = {
            **simulated_driver(folder),
            "HOME": str(folder / "home"),
            "XDG_CONFIG_HOME": str(folder / "home/config"),
            "PATH": os.pathsep.join([str(folder / "bin"), os.environ["PATH"]]),
            "ENVBUILD_CACHE_DIR": str(folder / "cache"),
            "ENVBUILD_DATA_DIR": str(folder / "data"),
            "ENVBUILD_INDEX_URL": INDEX_URL,
            "ENVBUILD_TORCH_INDEX": "",  # The catalog names it.
            "ENVBUILD_CONDA_CHANNEL": CONDA_CHANNEL,
            **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), server.url),
            **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1"),
        }
        (folder / "home").mkdir()
        (folder / "bin").mkdir()
        # The channel's Python package makes itself from this one.
        (folder / "bin/host-python").symlink_to(os.path.realpath(sys.executable))
        self._publish(samples / "index")
        shutil.copytree(samples / "catalog", folder / "data/catalog")

    def _publish(self, index):
        for path in sorted(path for path in index.rglob("*") if path.is_file()):
            place = path.relative_to(index)
            artifact = Artifact(
                path.name.split("-")[0].replace("_", "-"), path.name, path.read_bytes()
            )
            if place.parts[0] == "simple":
                self.server.add(artifact)
            elif place.parts[0] == "whl":
                self.server.add_torch(place.parts[1], artifact)
            else:
                self.server.files[f"/{place.as_posix()}"] = artifact.data

    def copy(self, sample):
        """Copy a folder of the samples into the sandbox, and return the copy."""
        return shutil.copytree(self.samples / sample, self.folder / Path(sample).name)

    def run(self, *arguments, cwd=None, env=None, **options):
        variables = {**self.variables, **(env or {})}
        return envbuild(*arguments, "--json", env=variables, cwd=cwd or self.folder, **options)

    def require_recorded_python(self):
        if self.python != PYTHON:
            pytest.skip(f"the samples are for Python {self.python}")

    def downloads(self):
        return [path for path in self.server.requests if path.endswith((".whl", ".tar.bz2"))]


def export_commit(commit, folder):
    """Write a commit's files into a folder. Raises CalledProcessError if history lacks it."""
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)


def require_conda():
    if not any(map(shutil.which, ("conda", "mamba", "micromamba"))):
        pytest.skip("the tiny channel has no micromamba to fetch, and none is installed")
