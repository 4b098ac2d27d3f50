import errno
import os
import shutil
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from envbuilder.catalog.model import LINUX
from envbuilder.catalog.store import (
    load_catalog,
    read_catalog,
    saved_folder,
    staleness_hint,
    write_catalog,
)
from envbuilder.util.errors import InputError, InstallError
from tests.catalog.indexes import small_catalog

# Saved by the first envbuild. Users have such folders, so these files never change.
FORMAT_1 = Path(__file__).parent / "format-1"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FORMAT_1, saved_folder(tmp_path))


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def test_format_1_opens():
    saved = read_catalog(FORMAT_1)
    assert (saved.checked, saved.torch_index) == (date(2026, 12, 25), "https://torch.example")
    assert len(saved.builds) == 6
    build = saved.build(Version("2.0.1"), LINUX, "cu117")
    assert (build.index_version, build.cudnn, build.min_os) == ("2.0.1+cu117", "8.5.0.96", "2.17")
    assert build.pypi_pythons == ("3.8", "3.9", "3.10", "3.11")
    assert build.targets[0] == "sm_37"
    unofficial = saved.build(Version("2.10.0"), LINUX, "cu129")
    assert (unofficial.official, unofficial.inferred) == (False, ("pythons",))
    assert saved.pairs_of(Version("2.9.1"))[0].specifier == SpecifierSet(">=0.8,<0.10")


@pytest.mark.parametrize(("days", "wins"), [(-1, False), (0, True), (1, True)])
def test_a_saved_catalog_is_used_unless_the_shipped_one_is_newer(catalog, tmp_path, days, wins):
    saved = replace(small_catalog(), checked=catalog.checked + timedelta(days))
    write_catalog(saved, saved_folder(tmp_path))
    assert load_catalog(tmp_path) == (saved if wins else catalog)


def test_without_a_saved_catalog_the_shipped_one_is_used(catalog, tmp_path):
    assert load_catalog(tmp_path) == catalog


def test_an_old_catalog_gives_a_hint(catalog):
    limit = catalog.policy.stale_after_days
    assert staleness_hint(catalog, catalog.checked + timedelta(limit)) is None
    hint = staleness_hint(catalog, catalog.checked + timedelta(limit + 1))
    assert f"{limit + 1} days old" in hint
    assert "envbuild catalog refresh" in hint


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("catalog.toml", "format = 1", "", "does not state a format"),
        ("catalog.toml", "format = 1", "format =", "not valid TOML"),
        ("catalog.toml", "2026-12-25", '"today"', "needs a date"),
        ("catalog.toml", "https://torch.example", "", "and a URL"),
        ("builds.csv", "targets", "archs", "has no column 'targets'"),
        ("builds.csv", "sm_37", "kepler", r"builds.csv:2: 'kepler' is not a GPU target"),
        ("builds.csv", "8.5.0.96", "eight", "'eight' is not a version"),
        ("builds.csv", ",pythons,", ",python,", "'python' is not a fact"),
        ("builds.csv", "macos-arm64", "amiga", "is not a kind of build"),
        ("builds.csv", ",rocm5.4.2,", ",cu117,", "builds.csv:3: the row repeats"),
        ("builds.csv", ",no,", ",", "different numbers of cells"),
        ("builds.csv", ",", ";", "builds.csv:1: .* with commas between them"),
        ("pairs.csv", "torchcodec", "torchcodec.", "pairs.csv:3: .*torchcodec"),
        ("pairs.csv", ",no,", ",maybe,", "neither yes nor no"),
        ("pairs.csv", "==0.25.0", "0.25.0", "pairs.csv:4: Invalid specifier"),
    ],
)
def test_damage_is_named_with_the_way_out(folder, name, old, new, message):
    edit(folder / name, old, new)
    with pytest.raises(InputError, match=message) as caught:
        read_catalog(folder)
    assert "envbuild catalog reset" in caught.value.hint


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("")])
def test_a_missing_or_empty_table(folder, damage):
    damage(folder / "pairs.csv")
    with pytest.raises(InputError, match=r"pairs\.csv"):
        read_catalog(folder)


def test_a_newer_format_asks_for_an_upgrade(folder):
    edit(folder / "catalog.toml", "format = 1", "format = 2")
    with pytest.raises(InputError, match="has format 2") as caught:
        load_catalog(folder.parent)
    assert caught.value.hint == "Upgrade envbuild."


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: f"\n{text},,,\n\n".encode(),
        lambda text: text.replace("torch,", "Torch, ").encode(),
    ],
)
def test_a_table_saved_by_an_editor_reads_the_same(folder, resave):
    path = folder / "builds.csv"
    path.write_bytes(resave(path.read_text()))
    assert read_catalog(folder) == read_catalog(FORMAT_1)


@pytest.mark.parametrize(
    ("owner", "function", "survived", "saved"),
    [
        *((os, "fsync", calls, False) for calls in range(3)),
        *((Path, "replace", calls, False) for calls in range(12)),
    ],
)
def test_a_failure_at_any_step_of_saving_leaves_the_old_catalog_or_the_new(
    folder, monkeypatch, owner, function, survived, saved
):
    real, calls = getattr(owner, function), []

    def failing(*arguments):
        calls.append(arguments)
        if len(calls) > survived:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(owner, function, failing)
        with pytest.raises(InstallError, match="No space left"):
            write_catalog(small_catalog(), folder)
    assert read_catalog(folder) == (small_catalog() if saved else read_catalog(FORMAT_1))

    write_catalog(read_catalog(FORMAT_1), folder)
    assert read_catalog(folder) == read_catalog(FORMAT_1)
    assert len(list(folder.iterdir())) == 3


def test_saving_leaves_other_files_alone(folder):
    (folder / "gpus.csv").write_text("mine")
    write_catalog(small_catalog(), folder)
    assert (folder / "gpus.csv").read_text() == "mine"
