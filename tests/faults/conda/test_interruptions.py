"""Signals, and another envbuild at the same time."""

import shlex
import sys
from signal import SIGKILL

import pytest

from tests.faults.bench import assert_failed, state
from tests.faults.conda.conftest import MARK
from tests.faults.test_signals import SIGNALS, stop, waiting_code

pytestmark = MARK


@pytest.mark.parametrize("stage", ["solving", "downloading", "linking"])
def test_a_signal_brings_the_earlier_environment_back(bench, stage):
    place = {"solving": "/linux-64/repodata", "downloading": "/linux-64/plots", "linking": "/gate"}
    if stage == "linking":  # conda runs this script once it has put the package's files in place.
        script = shlex.join([sys.executable, "-c", waiting_code(bench.server)])
        bench.want(files={"bin/.plots-post-link.sh": script})
        bench.declare("six")
    before = bench.build_earlier()
    flags = ["--no-lock"] if stage == "solving" else []

    for number in SIGNALS:
        stop(bench, lambda env: bench.start("create", *flags, env=env), place[stage], number)
        if number == SIGKILL:
            assert bench.recover().code == 0
        assert state(bench.prefix) == before, number.name

    bench.assert_builds()


def test_two_creates_share_an_empty_cache(bench):
    bench.want()
    bench.succeed("lock")
    gate = bench.gate("/linux-64/plots")
    first = bench.start("create")
    gate.wait_for(first)
    other = bench.start("create", "--prefix", bench.folder / "other")

    assert_failed(bench.run("create"), 4, "Another envbuild is working")
    gate.open()

    bench.assert_all_build((first, other), (bench.prefix, bench.folder / "other"))
    assert bench.server.requests.count("/forge/linux-64/plots-1.0-0.tar.bz2") == 1
