"""A channel that fails, while conda-lock solves and while the packages are downloaded."""

import re

from tests.faults.bench import FAULTS, assert_failed
from tests.faults.conda.conftest import MARK
from tests.support.server import TRUNCATE

pytestmark = MARK

CHANNEL_FAULTS = FAULTS | {
    "401": (401, "401", "Access is refused"),
    "404": (404, "404", "lacks that file"),
    "wrong bytes": (b"<html>Sign in", "other bytes than it lists"),
}


def suffer(bench, place, names, folder, command):
    faults = {name: CHANNEL_FAULTS[name] for name in names}
    for name, run in bench.suffer(place, faults, folder, command).items():
        assert ("--conda-channel" if name in ("401", "403") else "mirror") in run.said
        assert_readable(run)


def assert_readable(run):
    assert len(run.stderr.splitlines()) < 16, run.stderr
    assert not re.search(r"[{}]|mamba::|--index-url", run.stderr), run.stderr


def test_a_download(bench):
    bench.build_earlier()

    suffer(bench, "/linux-64/plots", CHANNEL_FAULTS, bench.prefix, "create")

    passing = [503, TRUNCATE]
    bench.server.intercept = lambda path: passing.pop() if "plots" in path and passing else None
    bench.assert_builds()
    assert not passing


def test_the_channel_while_solving(bench):
    bench.succeed("lock")
    bench.want()

    suffer(bench, "/forge/", ("stall", "404"), bench.locks, "lock")
    # micromamba goes on without one platform's list, and then finds no Python.
    suffer(bench, "/forge/linux-64/", ("403", "503"), bench.locks, "lock")

    assert "+ plots (conda) 1.0" in bench.succeed("lock").said


def test_a_pin_that_the_channel_cannot_meet(bench):
    bench.declare("six=99")

    run = bench.run("lock")

    assert_failed(run, 3, "six =99", "--relax")
    assert_readable(run)
    bench.succeed("lock", "--relax", "--torch", "2.14.1")
    (lock,) = bench.locks.glob("*/conda-lock.yml")
    assert "/six-1.16.0-0.tar.bz2" in lock.read_text()


def test_a_misspelt_name_is_not_for_relax_to_cure(bench):
    bench.declare("six=1.16", "plotz=1.0")

    run = bench.run("lock")

    assert_failed(run, 3, "plotz", "does not exist", "Check the names")
    assert_readable(run)
    assert "--relax" not in run.said
