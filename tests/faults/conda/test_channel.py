"""A channel that fails, while conda-lock solves and while the packages are downloaded."""

import re

from tests.faults.bench import assert_failed, state
from tests.faults.conda.conftest import MARK
from tests.support.server import RESET, TRUNCATE

pytestmark = MARK

STALL = object()
FAULTS = {
    "reset": (RESET, "Connection reset", "The transfer broke off"),
    "stall": (STALL, "timed out", "UV_HTTP_TIMEOUT"),
    "401": (401, "401", "Access is refused"),
    "403": (403, "403", "Access is refused"),
    "404": (404, "404", "lacks that file"),
    "503": (503, "503", "busy or down"),
    "truncate": (TRUNCATE, "The transfer broke off"),
    "wrong bytes": (b"<html>Sign in", "other bytes than it lists"),
}


def suffer(bench, place, faults, folder, command):
    """Run the command under each fault of the requests for that place."""
    before = state(folder)
    for name, (answer, *words) in faults.items():
        if answer is STALL:
            bench.gate(place)
        else:
            bench.server.intercept = lambda path, answer=answer: answer if place in path else None
        run = bench.run(command, env={"UV_HTTP_TIMEOUT": "2"} if answer is STALL else None)
        assert_failed(run, 4, *words, "mirror" if answer not in (401, 403) else "--conda-channel")
        assert_readable(run)
        assert state(folder) == before, name
    bench.mend_index()


def assert_readable(run):
    assert len(run.stderr.splitlines()) < 16, run.stderr
    assert not re.search(r"[{}]|mamba::|--index-url", run.stderr), run.stderr


def test_a_download(bench):
    bench.build_earlier()

    suffer(bench, "/linux-64/plots", FAULTS, bench.prefix, "create")

    passing = [503, TRUNCATE]
    bench.server.intercept = lambda path: passing.pop() if "plots" in path and passing else None
    bench.assert_builds()
    assert not passing


def test_the_channel_while_solving(bench):
    bench.succeed("lock")
    bench.want()

    faults = {name: FAULTS[name] for name in ("stall", "404")}
    suffer(bench, "/forge/", faults, bench.locks, "lock")
    # micromamba goes on without one platform's list, and then finds no Python.
    faults = {name: FAULTS[name] for name in ("403", "503")}
    suffer(bench, "/forge/linux-64/", faults, bench.locks, "lock")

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
