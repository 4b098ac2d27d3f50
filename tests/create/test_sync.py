"""A changed request changes only the packages that differ."""

import sys

import pytest

from envbuilder.catalog.store import load_catalog
from envbuilder.config.settings import load_settings
from envbuilder.environment.environment import Environment
from envbuilder.lockfile.lock_files import read_lock
from envbuilder.lockfile.manifest import read_manifest
from envbuilder.lockfile.store import StoredLock
from envbuilder.project.model import Project
from envbuilder.tools.pythons import named_interpreter
from envbuilder.tools.toolbox import Toolbox
from envbuilder.util.progress import Progress
from tests.faults.bench import state
from tests.support.torch import installed
from tests.support.wheels import wheel

pytestmark = pytest.mark.slow


def identities(shop, *packages):
    """Installing a package again writes a new list of its files, whatever the cache holds."""
    site = next(shop.prefix.glob("lib/python3*/site-packages"))
    lists = [next(site.glob(f"{name}-*.dist-info/RECORD")) for name in packages]
    return [(path.stat().st_ino, path.stat().st_mtime_ns) for path in lists]


def contents(prefix):
    return {
        name: value for name, value in state(prefix).items() if not name.startswith(".envbuild")
    }


def test_one_requirement_changes_and_the_rest_stays_in_place(shop):
    script = {"tqdm-4.0.data/scripts/tqdm": "#!python\n", "tqdm/old/part.py": ""}
    shop.server.add(wheel("tqdm", "4.0", files=script), wheel("tqdm", "5.0"), wheel("six", "1.0"))
    shop.server.add(wheel("rich", "1.0"))
    shop.require("torchvision", "tqdm==4.0", "six")
    shop.create()
    before = identities(shop, "torch", "torchvision", "pillow")
    shop.server.add(wheel("pillow", "12.0"))
    shop.require("torchvision", "tqdm==5.0", "rich")

    run = shop.create("--json")

    assert (run.json["verdict"], run.json["saved"]) == ("cpu-verified", None)
    assert "Installing torch" not in run.stderr
    assert identities(shop, "torch", "torchvision", "pillow") == before
    assert installed(shop.prefix).items() >= {"tqdm": "5.0", "rich": "1.0"}.items()
    synced = contents(shop.prefix)
    shop.require("torchvision", "tqdm==5.0", "rich", "pillow==11.0")
    shop.create("--rebuild")
    assert synced.keys() == contents(shop.prefix).keys()


def test_a_file_that_two_packages_share_outlasts_one_of_them(shop):
    for name in ("full", "headless"):
        shop.server.add(wheel(name, "1.0", files={"cv2/__init__.py": f"FROM = {name!r}"}))
    shop.require("torch", "full", "headless")
    shop.create()
    shop.require("torch", "headless")

    assert shop.create().code == 0

    assert next(shop.prefix.glob("lib/*/*/cv2/__init__.py")).read_text() == "FROM = 'headless'"


def test_another_torch_leaves_the_projects_packages_in_place(shop):
    shop.server.add(wheel("tqdm", "4.0"))
    shop.require("torchvision", "tqdm")
    shop.create()
    before = identities(shop, "tqdm")

    assert shop.create("--gpu", "v100").code == 0

    assert installed(shop.prefix)["torch"] == "2.14.1+cu126"
    assert identities(shop, "tqdm") == before


def test_the_record_holds_the_request_without_its_credentials(shop):
    shop.server.add(wheel("tqdm", "4.0"))
    index = shop.server.simple.replace("://", "://me:secret-word@")

    shop.create("--with", "tqdm", "--gpu", "t4", "--relax", "--index-url", index, cwd=shop.folder)

    record = Environment(shop.prefix).record()
    request = record.request
    assert (request.packages, request.gpu, request.relax) == (("tqdm",), ("t4",), True)
    assert (request.index_url, record.requested_in) == (shop.server.simple, shop.folder)


def test_a_stored_lock_installs_with_no_plan_or_project(shop):
    shop.run("lock", "--gpu", "h100")
    (folder,) = (shop.project / "lockfiles").iterdir()
    lock = read_lock(StoredLock(folder, read_manifest(folder)), Project("unknown"))
    tools = Toolbox(load_settings(), load_catalog(), Progress(), named_interpreter(sys.executable))
    environment = Environment(shop.folder / "alone")

    with environment.changing():
        environment.sync(lock, tools)
        assert installed(environment.prefix) == lock.versions()

    assert not environment.prefix.exists()  # It was not committed.


def test_a_package_that_was_linked_to_another_disk_is_installed_again(shop):
    shop.server.add(wheel("tqdm", "4.0"))
    shop.create()
    (package,) = shop.prefix.glob("lib/*/site-packages/pillow")
    package.symlink_to(moved := package.rename(shop.folder / "scratch"))
    shop.require("torchvision", "tqdm")

    assert shop.create().code == 0

    assert (package.is_symlink(), (moved / "__init__.py").exists()) == (False, True)
