"""A rebuild removes only what envbuild installed, or says what else goes and keeps it."""

import os
import shutil
import subprocess
import sys

import pytest

from envbuilder.environment.replacement import Replacement
from tests.support.files import write_text
from tests.support.server import IndexServer
from tests.support.terminal import on_terminal
from tests.support.torch import BROKEN, envbuild, installed, publish_torch, snapshot, torch_wheel
from tests.support.wheels import wheel

pytestmark = pytest.mark.slow

UNTIDY = wheel("untidy", "1.0", files={"untidy-1.0.data/data/data/table.csv": "theirs"})
FAILING = {"untidy.pth": "import sys; sys.modules['torch'] = None\n"}
TOUCH = ("touch", "-d", "tomorrow", "{}", "+")


def site_packages(shop):
    return next(shop.prefix.glob("lib/python3*/site-packages"))


def uv_install(shop, *arguments):
    command = [sys.executable, "-m", "uv", "pip", "install", "--python", shop.prefix / "bin/python"]
    subprocess.run([*command, "--index-url", shop.server.simple, *arguments], check=True)


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_a_rebuild_of_an_untouched_environment_has_nothing_to_say_or_keep(shop, installer):
    shop.server.add(UNTIDY)
    shop.require("torchvision", "untidy")
    shop.run("lock")
    shop.create("--installer", installer)
    shop.verify()
    before = set(snapshot(shop.prefix))

    run = shop.create("--installer", installer, "--rebuild", "--json")

    assert (run.code, run.json["saved"]) == (0, None)
    assert "did not put there" not in run.stderr
    assert set(snapshot(shop.prefix)) == before


def test_the_users_files_keep_their_places(shop):
    shop.server.add(UNTIDY)
    shop.require("untidy")
    shop.create()
    names = (
        *("data/mine.csv", "var/db/rows", "include/mine.h", "man/man1/mine.1", "lib/mine.so"),
        *("bin/python-report.sh", "share/jupyter/kernels/lab/kernel.json", ".envbuild/notes"),
        "etc/conda/activate.d/mine.sh",
    )
    for name in names:
        os.utime(write_text(shop.prefix / name, name), (0, 0))  # As `tar` or `cp -p` leave them.
    shop.require("torch")

    run = shop.create("--json")

    assert (run.json["built"], run.json["saved"]) == (True, None)
    assert [(shop.prefix / name).read_text() for name in names] == list(names)
    assert not (shop.prefix / "data/table.csv").exists()


def test_a_failed_build_takes_only_its_own_files_out_of_the_users_folder(shop):
    shop.create()
    for name in ("data/mine.csv", "var/rows"):
        write_text(shop.prefix / name, "mine")
    before = snapshot(shop.prefix)
    shop.server.add(UNTIDY)
    shop.server.add_torch("cpu", torch_wheel("2.13.0", "cpu", files=BROKEN))
    shop.require("untidy")

    assert shop.create("--torch", "2.13.0").code == 5

    assert snapshot(shop.prefix) == before


def test_a_file_whose_place_a_new_package_takes_is_kept(shop):
    shop.create()
    write_text(shop.prefix / "share/table.csv", "mine")
    shop.server.add(wheel("tables", "1.0", files={"tables-1.0.data/data/share/table.csv": "new"}))
    shop.require("tables")

    run = shop.create()

    assert (shop.prefix / "share/table.csv").read_text() == "new"
    assert (shop.prefix / "envbuild-saved/files/share/table.csv").read_text() == "mine"
    assert f"is kept in {shop.prefix / 'envbuild-saved'}" in run.said


def test_what_cannot_stay_is_named_first_and_can_be_had_back(shop):
    script = {"einops-0.8.data/scripts/einops-demo": "#!python\n"}
    shop.server.add(wheel("einops", "0.8", files=script), wheel("pillow", "10.0"))
    shop.create()
    uv_install(shop, "einops", "pillow<11")
    site = site_packages(shop).relative_to(shop.prefix)
    changes = {
        site / "mine.pth": "/code\n",
        site / "torchvision/__init__.py": "PATCHED = True\n",
        "pip.conf": "[global]\ntimeout = 99\n",
    }
    for name, text in changes.items():
        write_text(shop.prefix / name, text)

    run = shop.create("--quiet", "--json")

    notice, saved = " ".join(run.stderr.split()), shop.prefix / "envbuild-saved"
    assert "Installed by hand: einops 0.8, pillow 10.0" in notice
    assert all(str(name) in notice for name in changes)
    assert run.json["saved"] == str(saved)
    assert {name: (saved / "files" / name).read_text() for name in changes} == changes
    assert (saved / "files/bin/einops-demo").exists()
    assert not (shop.prefix / "bin/einops-demo").exists()
    assert "einops" not in installed(shop.prefix)

    uv_install(shop, "-r", saved / "requirements.txt")
    assert installed(shop.prefix).items() >= {"einops": "0.8", "pillow": "10.0"}.items()
    assert shop.create("--rebuild", "--json").json["saved"] == f"{saved}-2"
    assert (saved / "files/pip.conf").exists()


@pytest.mark.parametrize(
    ("typed", "flags", "code"), [("n\n", (), 2), ("y\n", (), 0), ("", ("--yes",), 0)]
)
def test_a_terminal_is_asked(shop, typed, flags, code):
    shop.create()
    added = write_text(site_packages(shop) / "mine.pth", "")

    run = on_terminal(*shop.arguments("create", ("--rebuild", *flags)), typed=typed, env=shop.env)

    assert (run.code, added.exists()) == (code, code != 0), run.said
    assert ("Go ahead?" in run.said) == bool(typed)


def test_a_prefix_that_became_the_users_working_folder(shop):
    (folder := shop.folder / "work").mkdir()
    shop.create("--prefix", ".", cwd=folder)
    files = [write_text(folder / name, "mine") for name in ("lib/model.py", "etc/train.yaml")]

    assert shop.create("--prefix", ".", "--rebuild", cwd=folder).code == 0

    assert [file.read_text() for file in files] == ["mine", "mine"]


def test_another_mirror_is_no_reason_to_rebuild(shop):
    shop.create()
    with IndexServer() as mirror:
        publish_torch(mirror)

        run = shop.create("--torch-index", mirror.url, "--index-url", mirror.simple, "--json")

    assert (run.json["built"], mirror.requests) == (False, [])


def test_keeping_to_pypi_rebuilds_only_if_it_changes_the_build(shop):
    def is_built(*flags):
        return shop.create("--json", *flags).json["built"]

    assert is_built("--gpu", "h100")
    assert not is_built("--gpu", "h100", "--torch-index", "pypi")
    assert is_built("--gpu", "v100")
    assert is_built("--gpu", "v100", "--torch-index", "pypi")


def test_the_guards_constraints_come_back(shop):
    shop.create()
    text = (file := shop.prefix / ".envbuild/constraints.txt").read_text()
    file.unlink()

    assert "`envbuild create` writes it again" in shop.verify().said
    assert shop.create("--json").json["built"] is False

    assert file.read_text() == text


def test_a_private_first_run_does_not_make_later_environments_private(shop):
    earlier = os.umask(0o077)
    try:
        shop.create("--prefix", shop.folder / "private")
        os.umask(0o022)
        shop.create()
    finally:
        os.umask(earlier)

    assert {path.stat().st_mode & 0o044 for path in snapshot(shop.prefix)} == {0o044}


@pytest.mark.skipif(sys.platform == "win32" or os.geteuid() != 0, reason="only root can do that")
def test_roots_verify_leaves_everything_its_owners(shop):
    shop.create()
    subprocess.run(["find", shop.prefix, "-name", "*.pyc", "-delete"], check=True)
    subprocess.run(["chown", "-hR", "4321:4321", shop.prefix], check=True)

    assert shop.verify().code == 0

    assert {path.lstat().st_uid for path in shop.prefix.rglob("*")} == {4321}


def test_a_new_file_system_counts_as_empty(shop):
    (shop.prefix / "lost+found").mkdir(parents=True)

    assert (shop.create().code, (shop.prefix / "lost+found").is_dir()) == (0, True)


@pytest.mark.parametrize(("given", "folder"), [("~/env", "home/env"), ("-x", "-x")])
def test_a_prefix_as_it_is_typed(shop, given, folder):
    env = {"HOME": str(shop.folder / "home")}

    run = shop.create(f"--prefix={given}", "--json", cwd=shop.folder, env=env)

    script = f'{run.json["activate"]} && echo "$VIRTUAL_ENV"'
    active = subprocess.check_output(["bash", "-c", script], cwd=shop.folder, text=True)
    assert active == f"{shop.folder / folder}\n"


@pytest.mark.parametrize(
    ("gpus", "flags", "code"),
    [((), (), 5), ((), ("--gpu", "t4"), 5), ((("Tesla T4", "7.5", 15360),), (), 0)],
    ids=["no GPU", "inspected", "a GPU"],
)
def test_require_gpu(shop, gpus, flags, code):
    shop.plug_in(*gpus)

    runs = [shop.create("--require-gpu", *flags) for _ in ("built", "unchanged")]
    runs.append(envbuild("verify", shop.prefix, "--require-gpu", "--json", env=shop.env))

    assert [run.code for run in runs] == [code] * 3
    assert all(("nothing ran on a GPU" in run.said) == bool(code) for run in runs)
    assert runs[-1].json["verdict"] != "failed"
    assert shop.verify().code == 0


def test_what_the_user_moves_back_is_theirs_again(shop):
    shop.server.add(wheel("einops", "0.8"))
    shop.create()
    uv_install(shop, "einops")
    write_text(shop.prefix / "pip.conf", "[global]\ntimeout = 99\n")
    shop.create("--rebuild")
    files = shop.prefix / "envbuild-saved/files"
    shutil.copytree(files, shop.prefix, dirs_exist_ok=True)  # With their old times.

    run = shop.create("--rebuild")

    assert "Installed by hand: einops 0.8" in run.said
    assert "Added or edited: pip.conf" in run.said


def test_neither_a_copy_nor_restored_constraints_count_as_the_users_edits(shop):
    shop.create()
    (shop.prefix / ".envbuild/constraints.txt").unlink()
    shop.create()
    subprocess.run(["cp", "-r", shop.prefix, shop.folder / "copy"], check=True)
    subprocess.run(["find", shop.folder / "copy", "-type", "f", "-exec", *TOUCH], check=True)

    run = shop.create("--prefix", shop.folder / "copy", "--json")

    assert (run.json["verdict"], run.json["saved"]) == ("cpu-verified", None)


@pytest.mark.parametrize("flags", [(), ("--rebuild",)])
@pytest.mark.parametrize("fails", [False, True])
def test_a_wheel_neither_overwrites_the_users_files_nor_follows_their_links(shop, flags, fails):
    shop.create()
    outside = write_text(shop.folder / "outside/table.csv", "outside")
    write_text(shop.prefix / "README.md", "mine")
    for link in ("data/sub", "share/sub"):
        (shop.prefix / link).parent.mkdir(exist_ok=True)
        (shop.prefix / link).symlink_to(outside.parent)
    names = ("README.md", "data/sub/table.csv", "share/sub/table.csv")
    files = {f"untidy-1.0.data/data/{name}": "theirs" for name in names}
    shop.server.add(wheel("untidy", "1.0", files=files | (FAILING if fails else {})))
    shop.require("torchvision", "untidy")

    run = shop.create(*flags)

    place = shop.prefix if fails else shop.prefix / "envbuild-saved/files"
    assert (run.code, outside.read_text()) == (5 if fails else 0, "outside")
    assert (place / "README.md").read_text() == "mine"
    assert (place / "data/sub").readlink() == (place / "share/sub").readlink() == outside.parent


@pytest.mark.parametrize("in_place", [False, True])
def test_what_is_written_into_a_killed_build_is_kept(shop, in_place):
    shop.create()
    site = site_packages(shop).relative_to(shop.prefix)
    killed = Replacement(shop.prefix)
    killed.work.create()
    killed.start(in_place=in_place)
    names = ("var/results.csv", "bin/mine.sh", f"{site}/mine.pth")
    for name in names:
        os.utime(write_text(shop.prefix / name, "mine"), (0, 0))  # As `mv` leaves them.

    assert shop.verify().code == 0

    saved = shop.prefix / "envbuild-saved/files"
    assert snapshot(saved) == {saved / name: b"mine" for name in names}


def test_a_module_without_its_source_is_the_users(shop):
    shop.create()
    write_text(site_packages(shop) / "closed/module.pyc", "code")
    write_text(site_packages(shop) / "uninstalled/__pycache__/module.pyc", "code")

    run = shop.create("--rebuild")

    assert ("site-packages/closed" in run.said, "uninstalled" in run.said) == (True, False)
