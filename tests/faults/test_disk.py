"""Disks that are full, small, read-only or not the same one."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

from tests.faults.bench import assert_failed, finish, require_command, state
from tests.support.torch import installed
from tests.support.wheels import wheel

pytestmark = pytest.mark.faults

BULK = {"plots/bulk": bytes(8 * 2**20)}  # Its wheel is too small for the preflight to notice.


class Disk:
    """A tmpfs that only the bench's commands see, so that no mount outlives the test."""

    def __init__(self, bench, size="4m"):
        self.path = bench.folder / "disk"
        self.path.mkdir()
        root = os.geteuid() == 0
        private = ("unshare", "--mount", *(() if root else ("--map-root-user",)))
        mount = ("mount", "-t", "tmpfs", "-o", f"size={size}", "disk", self.path)
        require_command(*private, *mount, reason="a tmpfs cannot be mounted here")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = bench.enter_context(
            subprocess.Popen([*private, "sh", "-c", "echo; read _"], **pipes)
        )
        holder.stdout.readline()
        user = () if root else ("--user", "--preserve-credentials")
        self._inside = bench.under = ("nsenter", f"--target={holder.pid}", "--mount", *user)
        subprocess.run([*self._inside, *mount], check=True)
        self.view = Path(f"/proc/{holder.pid}/root{self.path}")
        """The same folder, for the test to look at."""

    def remount(self, option):
        # With the source named, mount repeats no old options, whose user is unknown inside.
        command = ("mount", "-o", f"remount,{option}", "disk", self.path)
        subprocess.run([*self._inside, *command], check=True)

    def build_here(self, bench):
        """Build an environment on it. Gives the flags for that, its folder and its state."""
        flags, prefix = ("--prefix", self.path / "env"), self.view / "env"
        bench.succeed("create", *flags)
        return flags, prefix, state(prefix)

    def fill(self):
        with contextlib.suppress(OSError), (self.view / "filler").open("wb", 0) as filler:
            while True:
                filler.write(bytes(4096))


def test_the_prefix_fills_up_with_the_cache_on_another_file_system(bench):
    disk = Disk(bench)
    flags, prefix, before = disk.build_here(bench)
    bench.want(files=BULK)

    assert_failed(bench.run("create", *flags), 4, "No space left", str(disk.path), "Free some")
    assert state(prefix) == before

    disk.remount("size=64m")
    bench.succeed("create", *flags)
    assert installed(prefix)["plots"] == "1.0"


def test_the_cache_fills_up(bench):
    disk = Disk(bench)
    bench.env["ENVBUILD_CACHE_DIR"] = str(disk.path)
    bench.succeed("create")
    before = state(bench.prefix)
    bench.want(files=BULK)

    assert_failed(bench.run("create"), 4, "No space left", "ENVBUILD_CACHE_DIR")
    disk.fill()
    assert_failed(bench.run("create"), 4, "No space left", str(disk.path), "ENVBUILD_CACHE_DIR")
    assert state(bench.prefix) == before

    disk.remount("size=64m")
    bench.assert_builds()


def test_no_room_for_a_lock(bench):
    disk = Disk(bench)
    flags, locks = ("--output", disk.path / "locks"), disk.view / "locks"
    bench.succeed("lock", *flags)
    before = state(locks)
    bench.want()
    disk.fill()

    assert_failed(bench.run("lock", *flags), 4, "No space left", str(disk.path))
    assert state(locks) == before

    (disk.view / "filler").unlink()
    assert "+ plots 1.0" in bench.succeed("lock", *flags).said


def test_no_room_for_a_repair(bench):
    disk = Disk(bench)
    bench.prefix, prefix = disk.path / "env", disk.view / "env"
    bench.succeed("create", "--prefix", bench.prefix)
    before = bench.break_torchvision(prefix)
    disk.fill()

    assert_failed(finish(bench.fix()), 4, "No space left", "as it was")
    assert state(prefix) == before

    (disk.view / "filler").unlink()
    assert finish(bench.fix()).code == 0
    assert installed(prefix)["torchvision"] == "0.29.1+cpu"


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_a_small_temporary_folder_is_enough(bench, installer):
    bench.server.add(wheel("plots", "1.0", files={"plots/noise": os.urandom(2**23)}))
    bench.require("torchvision", "plots")
    bench.env["TMPDIR"] = str(Disk(bench, "256k").path)
    bench.succeed("lock")

    bench.assert_builds("--installer", installer)


def test_a_prefix_on_a_read_only_file_system(bench):
    disk = Disk(bench)
    flags, prefix, before = disk.build_here(bench)
    bench.want()
    disk.remount("ro")

    assert_failed(bench.run("create", *flags), 4, "Read-only file system", "--prefix")
    assert finish(bench.launch("verify", disk.path / "env")).code == 0
    assert state(prefix) == before

    disk.remount("rw")
    bench.succeed("create", *flags)


@pytest.mark.parametrize("part", [".", "lib"])
def test_a_prefix_that_may_not_be_written_to(bench, part):
    before = bench.build_earlier()
    bench.obey_permissions()
    (bench.prefix / part).chmod(0o555)

    assert_failed(bench.run("create"), 4, "Permission denied", str(bench.prefix), "--prefix")
    assert state(bench.prefix) == before

    (bench.prefix / part).chmod(0o755)
    bench.assert_builds()


def test_files_of_the_old_environment_that_cannot_be_removed_stop_nothing(bench):
    """As after `sudo python`, which leaves root's bytecode there."""
    if os.geteuid():
        pytest.skip("only root can make another user's files")
    bench.build_earlier()
    (foreign := bench.prefix / "lib/foreign").mkdir()
    (foreign / "module.pyc").touch()
    os.chown(foreign, 65534, 65534)
    bench.obey_permissions()

    bench.succeed("create")

    assert installed(bench.prefix)["plots"] == "1.0"
    assert bench.verify().code == 0


def test_a_read_only_home(bench, monkeypatch):
    before = bench.build_earlier()
    bench.obey_permissions()
    (home := bench.folder / "home").mkdir(0o555)
    for name in [name for name in os.environ if name.startswith("XDG_")]:
        monkeypatch.delenv(name)
    bench.env |= {"HOME": str(home), "ENVBUILD_CACHE_DIR": "", "ENVBUILD_DATA_DIR": ""}

    run = bench.run("create")

    assert_failed(run, 4, "Permission denied", f"{home}/.cache", "ENVBUILD_CACHE_DIR")
    assert state(bench.prefix) == before
    bench.succeed("plan")
    assert bench.verify().code == 0
    bench.assert_builds(env={"ENVBUILD_CACHE_DIR": str(bench.cache)})
