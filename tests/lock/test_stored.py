"""Lock folders and records as they are stored, with no installer."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from envbuilder import cli
from envbuilder.commands.session import prepare
from envbuilder.config.request import Request
from envbuilder.environment.record import read_record
from envbuilder.lockfile import lock_files, writing
from envbuilder.lockfile.manifest import read_manifest
from envbuilder.lockfile.store import StoredLock, plan_with
from envbuilder.machine.describe import Description
from envbuilder.project.model import Project
from envbuilder.util import transaction
from envbuilder.util.errors import InputError
from envbuilder.util.files import shipped_folder
from envbuilder.util.progress import Progress

# As the first release wrote them. Every later release must open them whole.
FORMAT_1 = Path(__file__).with_name("format-1")


def read(path):
    return lock_files.read_lock(StoredLock(path, read_manifest(path)), Project("any", FORMAT_1))


def task_for(project, gpu, **flags):
    description = Description(gpu=(gpu,), platform="linux-x86_64")
    return prepare(Request(str(project), **vars(description), **flags), Progress(), Path())


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(FORMAT_1 / "lock", tmp_path / "lock")


def test_a_format_1_lock_opens_and_still_matches_its_project():
    lock = read(FORMAT_1 / "lock")
    session = task_for(FORMAT_1 / "requirements.txt", "v100")
    session = replace(session, request=replace(session.request, lock=FORMAT_1 / "lock"))

    assert lock.versions().items() >= {"torch": "2.14.1+cu126", "plots": "1.0"}.items()
    assert all(len(pin.hashes) == 1 for pin in lock.pins)
    assert str(session.plan().build) == "2.14.1 cu126"


def test_a_format_1_record_opens(tmp_path):
    (tmp_path / ".envbuild").mkdir()
    shutil.copy(FORMAT_1 / "record.json", tmp_path / ".envbuild")

    record = read_record(tmp_path)

    assert (record.report["verdict"], record.plan["torch"]["variant"]) == ("inspected", "cu126")
    assert str(record.machines[0]) == "Tesla V100 (sm_70), driver 580, linux-x86_64"


def test_a_build_that_the_catalog_lacks_is_judged_from_the_manifest(copy):
    def verdict(gpu):
        inputs = task_for(FORMAT_1 / "requirements.txt", gpu).inputs
        older = tuple(b for b in inputs.catalog.builds if b.torch.release < (2, 14))
        inputs = replace(inputs, catalog=replace(inputs.catalog, builds=older))
        return plan_with(inputs, StoredLock(copy, read_manifest(copy)))

    assert str(verdict("v100").build) == "2.14.1 cu126"
    assert "no code for B200" in verdict("b200")


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\r\n"), ("utf-8-sig", "\n"), ("utf-16", "\r\n")]
)
def test_a_lock_saved_another_way_is_the_same_lock(copy, encoding, newline):
    for path in copy.iterdir():
        path.write_text(path.read_text(), encoding, newline=newline)

    assert read(copy) == read(FORMAT_1 / "lock")
    assert lock_files.edited_files(StoredLock(copy, read_manifest(copy))) == []


@pytest.mark.parametrize(
    ("file", "old", "new", "words"),
    [
        ("manifest.json", '"schema": 1', '"schema": 2', "Upgrade envbuild"),
        ("manifest.json", '"torch.txt"', '"../torch.txt"', "damaged"),
        ("torch.txt", "torch==2.14.1+cu126", "torch==2.14.1+cu130", "does not pin torch"),
        ("project.txt", "plots==1.0", "plots>=1.0", "not pinned"),
        ("project.txt", "plots==1.0", "--index-url=https://elsewhere.invalid", "project.txt:"),
    ],
)
def test_a_damaged_lock_is_refused_with_its_cause(copy, file, old, new, words):
    (copy / file).write_text((copy / file).read_text().replace(old, new))

    with pytest.raises(InputError) as caught:
        read(copy)

    assert words in f"{caught.value.message} {caught.value.hint}"


def test_a_lock_that_a_killed_run_set_aside_comes_back(copy):
    killed = transaction.Transaction(copy.parent)
    killed.work.create()
    killed.begin(["lock"])
    copy.mkdir()

    transaction.recover(copy.parent)

    assert [path.name for path in copy.parent.iterdir()] == ["lock"]
    assert read(copy) == read(FORMAT_1 / "lock")


def test_writing_keeps_the_users_files_and_spares_other_folders(copy, tmp_path):
    (copy / "NOTES.md").write_text("mine")
    (other := tmp_path / "other").mkdir()
    (other / "torch.txt").write_text("mine")

    writing.write_folders(tmp_path, {copy: {"manifest.json": "{}"}})
    with pytest.raises(InputError, match="not a lock"):
        writing.write_folders(tmp_path, {other: {"torch.txt": ""}})

    assert sorted(path.name for path in copy.iterdir()) == ["NOTES.md", "manifest.json"]
    assert (other / "torch.txt").read_text() == "mine"


def test_the_shipped_locks_match_the_recipe_and_their_targets(monkeypatch):
    monkeypatch.chdir(shipped_folder("lockfiles"))

    assert cli.run(["lock", "yolov5", "--all", "--output=recipes", "--check"]) == 0


def test_a_shipped_lock_serves_only_the_first_choice_even_in_this_checkout(monkeypatch):
    monkeypatch.chdir(shipped_folder("lockfiles").parent)

    assert "torch2.0.1-cu117" in task_for("yolov5", "k80").plan().lock.name
    assert "torch2.10.0-cu128" in task_for("yolov5", "v100", torch_index="pypi").plan().lock.name
    assert task_for("yolov5", "v100").plan().lock is None
