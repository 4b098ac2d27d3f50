"""No input gives a traceback. Each parser is tested through the code that uses its result."""

import os
from dataclasses import replace

import pytest

from envbuilder.commands.session import prepare
from envbuilder.config.request import Request
from envbuilder.machine.describe import Description
from envbuilder.util import process
from envbuilder.util.progress import Progress
from tests.lock.test_stored import FORMAT_1


@pytest.fixture
def write(tmp_path):
    def written(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        return path

    return written


@pytest.fixture
def inputs(tmp_path):
    """The frozen lock's project on a V100, with few builds, so that planning is quick."""
    description = Description(gpu=("v100",), platform="linux-x86_64")
    request = Request(str(FORMAT_1 / "requirements.txt"), **vars(description))
    asked = prepare(request, Progress(), tmp_path).inputs
    builds = tuple(build for build in asked.catalog.builds if str(build.torch) == "2.14.1")
    return replace(asked, catalog=replace(asked.catalog, builds=builds))


@pytest.fixture
def programs(monkeypatch):
    """Call it with a function from a command to its output. No program is started after that."""

    def install(answer):
        def run(argv, *, env=None, **_):
            variables = env or {}
            # The system's own limits, for which `subprocess` raises a ValueError.
            assert b"\0" not in b"".join(map(os.fsencode, [*argv, *variables, *variables.values()]))
            assert all(name and "=" not in name for name in variables)
            return process.Result(0, answer(list(map(str, argv))), "")

        monkeypatch.setattr(process, "run", run)

    return install
