"""Links and names that a repository has planted change nothing outside the environment."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.files import exact_state, write_text
from tests.support.torch import envbuild, installed
from tests.support.wheels import wheel

pytestmark = pytest.mark.slow


@pytest.fixture
def victim(shop):
    write_text(shop.folder / "victim/thesis/chapter.tex", "mine")
    return shop.folder / "victim"


def link_as_work_folder(prefix):
    (prefix / ".envbuild-work").symlink_to("../../victim")


def link_as_old_environment(prefix):
    (prefix / ".envbuild-work").mkdir()
    write_text(prefix / ".envbuild-work/journal.json", '{"thesis": true, "../../victim": false}')
    (prefix / ".envbuild-work/previous").symlink_to("../../../victim")


def saved_folder_that_names_the_victim(prefix):
    write_text(prefix / ".envbuild-repair/saved" / b"../../victim".hex() / "planted", "")


def saved_folder_with_any_name(prefix):
    write_text(prefix / ".envbuild-repair/saved/not hex/planted", "")


def link_as_lock_file(prefix):
    (prefix / ".envbuild-lock").symlink_to("../../victim/thesis/chapter.tex")


@pytest.mark.parametrize("built", [False, True], ids=["bare", "built"])
@pytest.mark.parametrize(
    "plant",
    [
        link_as_work_folder,
        link_as_old_environment,
        saved_folder_that_names_the_victim,
        saved_folder_with_any_name,
        link_as_lock_file,
    ],
)
def test_planted_state_is_not_recovered(shop, victim, plant, built):
    shop.create() if built else shop.prefix.mkdir()
    plant(shop.prefix)
    before = exact_state(victim)

    for command in ("doctor", "verify"):
        assert envbuild(command, cwd=shop.project, env=shop.env).code == (0 if built else 2)
    shop.create("--rebuild")

    assert exact_state(victim) == before


def test_an_installer_does_not_write_through_a_link_which_stays(shop, victim):
    shop.create()
    (shop.prefix / "data").symlink_to(victim)
    (shop.prefix / "weights").symlink_to(victim)
    shop.server.add(wheel("untidy", "1.0", files={"untidy-1.0.data/data/data/table.csv": ""}))
    shop.require("untidy")
    before = exact_state(victim)

    assert shop.create().code == 0

    assert exact_state(victim) == before
    assert (shop.prefix / "weights").readlink() == victim


def test_lock_follows_a_link_out_of_the_project_only_when_told_to(shop, victim):
    (shop.project / "lockfiles").symlink_to(victim)
    before = exact_state(victim)

    run = shop.run("lock")

    assert (run.code, exact_state(victim)) == (2, before)
    assert f"is a link to {victim}" in run.said
    assert shop.run("lock", "-o", shop.project / "lockfiles").code == 0


def test_a_link_to_another_projects_environment_is_not_followed(shop):
    write_text(shop.folder / "other/requirements.txt", "torch")
    project, shop.project = shop.project, shop.folder / "other"
    shop.create()
    shop.project, theirs = project, shop.folder / "other/.venv"
    shop.prefix.symlink_to(theirs)
    before = exact_state(theirs)

    run = shop.create()

    assert run.code == 2
    assert f"the environment of {theirs.parent}" in run.said
    assert exact_state(theirs) == before


def test_a_link_that_came_with_the_repository_does_not_choose_the_prefix(shop):
    shop.prefix.symlink_to("../.local")
    for arguments in (["init", "--quiet"], ["add", "."]):
        subprocess.run(["git", *arguments], cwd=shop.project, check=True)

    run = shop.create()

    assert (run.code, (shop.folder / ".local").exists()) == (2, False)
    assert "came with the repository" in run.said


@pytest.mark.parametrize("action", ["prune", "clean"])
def test_clearing_the_cache_spares_an_environment_in_it_and_what_links_lead_to(
    shop, victim, action
):
    cache = Path(os.environ["ENVBUILD_CACHE_DIR"])
    shop.create("--prefix", prefix := cache / "tmp/envs/train")
    for link in ("tmp/link", "uv/archive-v99", "pip"):
        (cache / link).parent.mkdir(exist_ok=True)
        (cache / link).symlink_to(victim)
    before = exact_state(victim)

    assert "pip leads out of" in envbuild("cache", action).said
    (cache / "pip").unlink()
    assert envbuild("cache", action).code == 0

    assert exact_state(victim) == before
    assert "torch" in installed(prefix)
