"""`Root`, which makes every change to the disk, and the work folders that recovery trusts."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from envbuilder.util import containment
from envbuilder.util.containment import OutsideError, Root
from envbuilder.util.errors import InputError
from envbuilder.util.work_folder import WorkFolder
from tests.support.files import exact_state, write_text

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="links need privileges there")

CHANGES = {
    "make_folder": lambda root, path: root.make_folder(f"{path}/new"),
    "write_text": lambda root, path: root.write_text(path, "changed"),
    "touch": lambda root, path: root.touch(f"{path}.new"),
    "symlink": lambda root, path: root.symlink(f"{path}.new", root.folder),
    "move from": lambda root, path: root.move(path, "moved"),
    "move to": lambda root, path: root.move("own", path),
    "duplicate": lambda root, path: root.duplicate(root.folder / "own", f"{path}.new"),
    "add_permissions": lambda root, path: root.add_permissions(path, 0o111),
    "remove": lambda root, path: root.remove(path),
    "remove_if_empty": lambda root, path: root.remove_if_empty(path),
    "file_lock": lambda root, path: root.file_lock(path).acquire().lock.release(),
}


@pytest.fixture
def root(tmp_path):
    write_text(tmp_path / "outside/thesis", "mine")
    write_text(tmp_path / "root/own", "own")
    (tmp_path / "root/folder link").symlink_to("../outside")
    (tmp_path / "root/file link").symlink_to("../outside/thesis")
    (tmp_path / "root/dangling link").symlink_to("../outside/absent")
    return Root(tmp_path / "root")


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(
    "path", ["folder link/thesis", "dangling link/x", "../outside/thesis", "{top}/outside/thesis"]
)
def test_a_path_that_leads_out_is_refused(root, tmp_path, change, path):
    before = exact_state(tmp_path)

    with pytest.raises(OutsideError, match="leads out of"):
        CHANGES[change](root, path.format(top=tmp_path))

    assert exact_state(tmp_path) == before


@pytest.mark.parametrize("change", sorted(CHANGES.keys() - {"make_folder"}))
@pytest.mark.parametrize("link", ["folder link", "file link", "dangling link"])
def test_a_link_at_the_end_of_a_path_is_not_followed(root, tmp_path, change, link):
    before = exact_state(tmp_path / "outside")

    CHANGES[change](root, link)

    assert exact_state(tmp_path / "outside") == before


def test_the_parent_of_the_root_is_outside(root):
    with pytest.raises(OutsideError):
        root.remove("..")


def test_a_root_may_be_reached_through_a_link(root, tmp_path):
    (tmp_path / "way").symlink_to(root.folder)

    Root(tmp_path / "way").write_text("a/b", "text")

    assert (root.folder / "a/b").read_text() == "text"


def test_a_write_is_whole_or_changes_nothing(root):
    path = root.write_text("new/file", "café\n")
    with pytest.raises(UnicodeEncodeError):
        root.write_text(path, "half \ud800")
    assert path.read_bytes() == "café\n".encode()
    assert list(path.parent.iterdir()) == [path]


def test_a_replaced_file_keeps_its_owner_and_permissions(root):
    path = root.folder / "own"
    path.chmod(0o664)
    owner = 4321 if os.geteuid() == 0 else os.geteuid()
    os.chown(path, owner, -1)

    root.write_text(path, "new")

    assert (path.stat().st_uid, path.stat().st_mode & 0o777) == (owner, 0o664)


def test_a_work_folder_is_ours_only_where_and_for_whom_it_was_made(root, tmp_path, monkeypatch):
    work = WorkFolder(root, "work")
    work.create()
    copy = Root(shutil.copytree(root.folder, tmp_path / "copy", symlinks=True))

    assert (work.is_ours, WorkFolder(copy, "work").is_ours) == (True, False)
    monkeypatch.setattr(os, "geteuid", lambda: 4321)
    assert not work.is_ours


@pytest.mark.parametrize("name", ["folder link", "file link", "own", "planted"])
def test_what_merely_has_the_name_of_a_work_folder_is_left_alone(root, tmp_path, name):
    write_text(root.folder / "planted/previous/data", "mine")
    before, work = exact_state(tmp_path), WorkFolder(root, name)

    work.discard()
    with pytest.raises(InputError, match="not left by an envbuild of yours"):
        work.create()

    assert exact_state(tmp_path) == before


# These run alone in another Python, or on another machine, and cannot import envbuild.
STANDALONE = ("_script.py", "verify/probe", "doctor/collector", "image/target/")
CHANGING = re.compile(
    r"\.(unlink|rename|rmdir|mkdir|symlink_to|hardlink_to|chmod)\(|\btempfile\.|\bFileLock\("
    r"|shutil\.(rmtree|copy\w*(?<!obj)|move)\(|\bos\.(remove|replace|link|symlink|makedirs|chown)\("
    r"|\.open\(\"[wax]|\.write_(text|bytes)\([^,()]*(\([^()]*\))?(, encoding=[^()]*)?\)$",
    re.MULTILINE,
)


def test_the_source_changes_the_disk_only_through_a_root():
    source, direct = Path(containment.__file__).parents[1], set()
    for path in source.rglob("*.py"):
        if CHANGING.search(path.read_text(encoding="utf-8")):
            direct.add(path.relative_to(source).as_posix())

    assert {name for name in direct if not any(map(name.__contains__, STANDALONE))} == {
        "util/containment.py"
    }
