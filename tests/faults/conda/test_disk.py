"""Full and read-only disks, a damaged package cache, and odd prefixes."""

import os
import shutil
import subprocess

import pytest

from tests.faults.bench import assert_failed, state
from tests.faults.conda.conftest import MARK
from tests.faults.test_damage import JUNK, packages
from tests.faults.test_disk import Disk
from tests.support.torch import installed

pytestmark = MARK

BULK = {"share/bulk": bytes(8 * 2**20)}


def test_the_prefix_fills_up_or_is_read_only(bench):
    disk = Disk(bench)
    flags, prefix, before = disk.build_here(bench)
    bench.want(files=BULK)
    bench.succeed("lock")

    assert_failed(bench.run("create", *flags), 4, "No space left", "Free some")
    assert state(prefix) == before

    disk.remount("size=64m,ro")
    assert_failed(bench.run("create", *flags), 4, "Read-only file system", "--prefix")
    assert state(prefix) == before

    disk.remount("rw")
    bench.succeed("create", *flags)
    assert installed(prefix)["plots"] == "1.0"


def test_the_cache_fills_up(bench):
    disk = Disk(bench)
    bench.env["ENVBUILD_CACHE_DIR"] = str(disk.path)
    bench.want(files=BULK)
    bench.declare("six")
    before = bench.build_earlier()

    assert_failed(bench.run("create"), 4, "No space left", "ENVBUILD_CACHE_DIR")  # Unpacking.
    disk.fill()
    assert_failed(bench.run("create"), 4, "No space left", str(disk.path), "ENVBUILD_CACHE_DIR")
    assert state(bench.prefix) == before

    disk.remount("size=64m")
    bench.assert_builds()
    assert (bench.prefix / "share/bulk").read_bytes() == BULK["share/bulk"]


def test_a_read_only_cache_and_home(bench):
    before = bench.build_earlier()
    bench.obey_permissions()
    shutil.rmtree(bench.folder / "home")
    (bench.folder / "home").mkdir(0o555)
    (bench.cache / "conda").chmod(0o555)

    assert_failed(bench.run("create"), 4, "Permission denied", "ENVBUILD_CACHE_DIR")
    assert state(bench.prefix) == before

    (bench.cache / "conda").chmod(0o755)
    bench.assert_builds()


def test_an_emptied_module_is_neither_restored_nor_inherited(bench):
    bench.succeed("lock")
    bench.succeed("create")
    sound = bench.module("six").read_text()

    for prefix in (bench.prefix, bench.folder / "new"):
        bench.module("six").write_text("")  # It is the cache's file too.

        run = bench.succeed("create", "--offline", "--prefix", prefix)

        assert "The cache is damaged. Unpacking six again." in run.said
        assert bench.module("six", prefix).read_text() == sound
    assert "damaged" not in bench.succeed("create", "--rebuild").said


def test_a_damaged_cache_is_filled_again(bench):
    bench.succeed("lock")
    bench.succeed("create")
    sound = packages(bench.prefix)

    for pattern, content in (("**/*", JUNK), ("**/*.py", None), ("**/info/*", None)):
        shutil.rmtree(bench.prefix)
        files = [path for path in bench.cache.glob(f"conda/{pattern}") if path.is_file()]
        assert files
        for file in files:
            file.unlink()
            if content:
                file.write_bytes(content)

        bench.succeed("create")

        assert packages(bench.prefix) == sound, pattern


@pytest.mark.parametrize("name", ["$HOME `x`", "-größe 環境/[1] 100% #2"])
def test_an_odd_prefix_can_be_activated(bench, name):
    prefix = bench.folder / name

    activate = bench.succeed("create", f"--prefix={name}", "--json").json["activate"]

    code = "import os, six, sys; print(sys.prefix, 'UV_CONSTRAINT' in os.environ)"
    shell = ["bash", "-c", f'{activate} && python -X utf8 -c "{code}"']
    env = {**os.environ, "HOME": bench.env["HOME"]}
    said = subprocess.run(shell, env=env, capture_output=True, encoding="utf-8")
    assert said.stdout == f"{prefix} True\n", said.stderr


def test_a_prefix_with_a_quote_would_break_condas_python(bench):
    run = bench.run("create", "--prefix", "it's")

    assert_failed(run, 2, "which the ' breaks", "--backend venv")
    assert not (bench.folder / "it's").exists()
