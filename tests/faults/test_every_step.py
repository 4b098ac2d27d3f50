"""A signal before each single change to the disk that a replacement, a repair or a relock makes.

These run the code that swaps folders and no installer, so that hundreds of processes are cheap.
"""

import contextlib
import itertools
import multiprocessing
import os
import shutil
import signal
import sys
import time
from signal import SIGINT, SIGKILL

import pytest

from envbuilder.environment.replacement import Site
from envbuilder.environment.snapshot import Snapshot
from envbuilder.lockfile.writing import finish_interrupted, write_folders
from envbuilder.util import interrupts
from envbuilder.util.errors import InstallError
from tests.faults.bench import PATIENCE, state
from tests.support.files import write_text

pytestmark = pytest.mark.faults

CHANGES = ("os.rename", "os.mkdir", "os.remove", "os.rmdir", "os.link", "os.symlink")
SITE = "lib/python3.12/site-packages"
NOT_REACHED = 99


def fill(prefix, age):
    write_text(prefix / SITE / f"{age}.dist-info/RECORD", f"../../../{age}.txt,,\n")
    (prefix / f"{age}.txt").touch()
    for name in ("bin/python", ".envbuild/lock/manifest.json", ".envbuild/record.json"):
        write_text(prefix / name, age)


def add_users_things(prefix):
    write_text(prefix / "share/jupyter/kernel.json", "mine")
    write_text(prefix / SITE / "mine.pth", "mine")
    write_text(prefix / "bin/tool", "mine")
    listing = write_text(prefix / SITE / "tool-1.dist-info/RECORD", "../../../bin/tool,,\n")
    os.utime(listing, (time.time() + 60,) * 2)  # Well after the build, on any file system's clock.


def replace(prefix, fails):
    with Site(prefix).building():
        write_text(prefix / "bin/python", "new")
        if fails:
            raise InstallError("It failed.", "")
        fill(prefix, "new")


def repair(prefix, fails):
    with Snapshot(prefix).protecting([prefix / SITE, prefix / "bin"]):
        shutil.rmtree(prefix / SITE / "old.dist-info")
        write_text(prefix / "bin/python", "new")
        if fails:
            raise InstallError("It failed.", "")


def relock(prefix, _fails):
    write_folders(prefix, {prefix / "lock": {"manifest.json": "new", "torch.txt": "new"}})


def signalled(work, prefix, fails, number, step):
    steps = itertools.count()

    def before(event, _arguments):
        if event in CHANGES and next(steps) == step:
            os.kill(os.getpid(), number)

    signal.signal(SIGINT, signal.default_int_handler)
    sys.addaudithook(before)
    with contextlib.suppress(KeyboardInterrupt, InstallError), interrupts.handled():
        work(prefix, fails)
    os._exit(NOT_REACHED if next(steps) <= step else 0)


@pytest.mark.parametrize("number", [SIGINT, SIGKILL], ids=lambda number: number.name)
@pytest.mark.parametrize(
    ("work", "fails"),
    [(replace, False), (replace, True), (repair, False), (repair, True), (relock, False)],
)
def test_it_is_all_old_or_all_new(tmp_path, work, fails, number):
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload([__name__])
    old, new = tmp_path / "old", tmp_path / "new"
    fill(old, "old")
    for name in ("weights.pt", "lock/manifest.json", "lock/torch.txt", "lock/notes.txt"):
        write_text(old / name, "old")
    add_users_things(old)
    shutil.copytree(old, new)
    work(new, False)
    whole = [state(old)] if fails else [state(old), state(new)]

    for step in itertools.count():
        prefix = shutil.copytree(old, tmp_path / str(step))
        child = processes.Process(target=signalled, args=(work, prefix, fails, number, step))
        child.start()
        child.join(PATIENCE)
        if child.exitcode == NOT_REACHED:
            break
        assert child.exitcode == (-SIGKILL if number == SIGKILL else 0)
        if number == SIGKILL:
            Site(prefix).recover()
            finish_interrupted(prefix)
        assert state(prefix) in whole, f"step {step}"

    assert step > 5
    assert state(prefix) == whole[-1]
