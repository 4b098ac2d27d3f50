"""Whatever goes wrong, what was there before stays."""

import json
import os
import signal
import threading

import pytest

from envbuilder.environment.environment import Environment
from envbuilder.environment.record import read_record
from tests.support.torch import BROKEN, installed, snapshot, torch_wheel
from tests.support.wheels import wheel


def add_broken_torch(shop):
    shop.server.add_torch("cpu", torch_wheel("2.13.0", "cpu", files=BROKEN))
    shop.require("torch")
    return "--torch", "2.13.0"


def stall_download(shop):
    """Hold the download of one project package, which comes after torch is in place."""
    stalled, release = threading.Event(), threading.Event()
    shop.server.add(wheel("slow", "1.0"))
    shop.require("torch", "slow")

    def intercept(path):
        if "slow-1.0" in path and (shop.prefix / ".envbuild-work/previous").exists():
            stalled.set()
            release.wait(60)

    shop.server.intercept = intercept
    return stalled, release


def test_a_first_environment_that_fails_verification_is_kept_and_marked(shop):
    run = shop.create(*add_broken_torch(shop))

    assert run.code == 5
    assert "libtorch is broken" in run.said
    record = json.loads((shop.prefix / ".envbuild/record.json").read_text())
    assert record["report"]["verdict"] == "failed"


def test_a_library_that_was_edited_through_a_link_is_not_installed_again(shop):
    shop.create("--gpu=t4")
    (library,) = shop.prefix.glob("lib/*/site-packages/torch/lib/libtorch_cuda.so")
    sound = library.read_bytes()
    with library.open("ab") as file:
        file.write(b"junk")

    second = shop.create("--gpu=t4", "--prefix", shop.folder / "second")

    assert second.code == 0, second.said
    assert (shop.folder / "second" / library.relative_to(shop.prefix)).read_bytes() == sound


def test_wrong_bytes_stop_the_install_and_change_nothing(shop):
    shop.create()
    before = snapshot(shop.prefix)
    shop.server.add(wheel("swapped", "1.0"))
    shop.server.files["/files/swapped-1.0-py3-none-any.whl"] = wheel(
        "swapped", "1.0", files={"x": ""}
    ).data
    shop.require("swapped")

    run = shop.create()

    assert run.code == 4
    assert "other bytes than it lists" in run.said
    assert snapshot(shop.prefix) == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("earlier", [True, False])
def test_an_interrupt_leaves_what_was_there(shop, number, earlier):
    if earlier:
        shop.create()
    before = snapshot(shop.prefix)
    stalled, release = stall_download(shop)

    with shop.start() as child:
        assert stalled.wait(60)
        child.send_signal(number)
        child.communicate()
    release.set()

    assert child.returncode == 130
    assert snapshot(shop.prefix) == before
    assert shop.prefix.exists() == earlier


def test_after_a_kill_the_next_run_puts_the_old_environment_back(shop):
    shop.create()
    before = snapshot(shop.prefix)
    stalled, release = stall_download(shop)
    with shop.start() as child:
        assert stalled.wait(60)
        child.kill()
        shop.server.intercept = lambda path: 404
        shop.server.files.clear()
        release.set()
        child.communicate()

    assert shop.verify("--gpu", "none").code == 0  # With no flag, it would note the time.
    assert snapshot(shop.prefix) == before


def test_a_second_create_on_the_same_prefix_is_turned_away(shop):
    stalled, release = stall_download(shop)
    with shop.start() as first:
        assert stalled.wait(60)
        second = shop.create()
        release.set()
        first.communicate()

    assert (first.returncode, second.code) == (0, 4)
    assert "Another envbuild is working" in second.said
    assert installed(shop.prefix)["slow"] == "1.0"


def test_a_folder_that_envbuild_did_not_make_is_left_alone(shop):
    shop.prefix.mkdir()
    (shop.prefix / "pyvenv.cfg").write_text("mine")

    run = shop.create()

    assert run.code == 2
    assert "envbuild did not make it" in run.said
    assert os.listdir(shop.prefix) == ["pyvenv.cfg"]  # noqa: PTH208


def test_a_rebuild_is_fresh_and_keeps_the_users_own_files(shop):
    shop.create()
    (shop.prefix / "datasets").mkdir()
    (shop.prefix / "datasets/labels.txt").write_text("cat")
    shop.require("torch")

    assert shop.create().code == 0
    assert "torchvision" not in installed(shop.prefix)
    assert (shop.prefix / "datasets/labels.txt").read_text() == "cat"
    assert not (shop.prefix / ".envbuild-work").exists()


def test_a_record_from_a_newer_envbuild_is_not_overwritten(shop):
    shop.create()
    (shop.prefix / ".envbuild/record.json").write_text('{"schema": 99}')
    before = snapshot(shop.prefix)

    for run in (shop.create(), shop.verify()):
        assert run.code == 2
        assert "Upgrade envbuild" in run.said
    assert snapshot(shop.prefix) == before


def test_a_damaged_record_stops_neither_verify_nor_a_rebuild(shop):
    shop.create()
    (shop.prefix / ".envbuild/record.json").write_text('{"schema": 1, "pl')

    verified = shop.verify()

    assert verified.code == 0
    assert "not valid JSON" in verified.said
    assert shop.create().code == 0


def test_too_little_disk_is_found_before_the_download(shop):
    shop.server.add(wheel("huge", "1.0"))
    shop.server.pages["/simple/huge/"][0]["size"] = 10**15
    shop.require("huge")

    run = shop.create()

    assert run.code == 4
    assert "The environment needs about 2000000.0 GB" in run.said
    assert not shop.prefix.exists()


def test_a_project_with_a_dot_envbuild_folder_is_not_an_environment(shop):
    (shop.project / ".envbuild").mkdir()
    (shop.project / "lib").mkdir()

    assert shop.create("--prefix", shop.project).code == 2
    assert (shop.project / "lib").is_dir()


def test_neither_a_file_added_nor_a_verify_run_during_a_rebuild_costs_anything(shop):
    shop.create()
    before, record = snapshot(shop.prefix), read_record(shop.prefix)
    stalled, release = stall_download(shop)

    with shop.start() as child:
        assert stalled.wait(60)
        (added := shop.prefix / "model.pt").write_bytes(b"weights")
        Environment(shop.prefix).update_record(record, record)
        child.terminate()
        child.communicate()
    release.set()

    assert snapshot(shop.prefix) == {**before, added: b"weights"}


def test_a_wheels_files_at_the_top_go_with_their_environment(shop):
    shop.server.add(wheel("untidy", "1.0", files={"untidy-1.0.data/data/NOTICE": ""}))
    shop.require("untidy")
    shop.create()
    assert (shop.prefix / "NOTICE").exists()
    shop.require("torch")

    shop.create()

    assert not (shop.prefix / "NOTICE").exists()
