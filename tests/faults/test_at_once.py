"""Several envbuilds at the same time."""

import multiprocessing

import pytest

from envbuilder.util.errors import InstallError
from envbuilder.util.transaction import exclusive
from tests.faults.bench import PATIENCE, assert_failed, finish, state
from tests.support.torch import installed

pytestmark = pytest.mark.faults


def test_two_creates_on_two_prefixes_share_an_empty_cache(bench):
    bench.want()
    gate = bench.gate("/whl/cpu/torch/")
    prefixes = [bench.folder / "envs" / name for name in ("one", "two")]
    children = [bench.start("create", "--prefix", prefix) for prefix in prefixes]
    for child in children:
        gate.wait_for(child)

    gate.open()

    bench.assert_all_build(children, prefixes)


def test_two_creates_that_race_for_one_prefix(bench):
    bench.build_earlier()
    gate = bench.gate("/whl/cpu/torch/")
    children = [bench.start("create") for _ in range(2)]
    for child in children:
        gate.wait_for(child)

    gate.open()

    winner, other = sorted(map(finish, children), key=lambda run: run.code)
    assert winner.code == 0, winner.said
    if other.code:  # Otherwise it came second, and had the prefix to itself.
        assert_failed(other, 4, "Another envbuild is working")
    assert installed(bench.prefix)["plots"] == "1.0"
    assert bench.verify().code == 0
    assert not list(bench.prefix.glob(".envbuild-*"))


def test_nothing_else_touches_an_environment_under_repair(bench):
    bench.build_earlier()
    bench.break_torchvision(bench.prefix)
    gate = bench.gate("torchvision-0.29.1")
    repair = bench.fix()
    gate.wait_for(repair)
    bench.mend_index()
    before = state(bench.prefix)

    for run in (bench.run("create"), bench.verify()):
        assert_failed(run, 4, "Another envbuild is working")

    assert state(bench.prefix) == before
    gate.open()
    assert finish(repair).code == 0
    assert installed(bench.prefix)["torchvision"] == "0.29.1+cpu"


def take_turns(prefix, start):
    start.wait()
    for _ in range(300):
        try:
            with exclusive(prefix):
                (prefix / "mine").touch(exist_ok=False)
                (prefix / "mine").unlink()
        except InstallError as error:
            if "Another envbuild" not in error.message:
                raise


def test_a_prefix_never_has_two_holders_while_its_lock_file_comes_and_goes(tmp_path):
    processes = multiprocessing.get_context("spawn")
    arguments = tmp_path / "env", processes.Barrier(3)
    children = [processes.Process(target=take_turns, args=arguments) for _ in range(3)]
    for child in children:
        child.start()
    for child in children:
        child.join(PATIENCE)

    assert [child.exitcode for child in children] == [0, 0, 0]
