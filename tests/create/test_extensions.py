"""Packages that are built against torch: how they are found, locked, cached and reported."""

import json
import shutil

import pytest

from tests.create.test_create import BUILD_TOOLS
from tests.support.git import commit_files, git
from tests.support.torch import installed, installed_wheel
from tests.support.wheels import sdist, source_tree, wheel

pytestmark = pytest.mark.slow


@pytest.fixture
def builds(shop):
    """Counts the builds that got as far as torch. `builds.code` goes into their back ends."""
    shop.server.add(*BUILD_TOOLS)
    tally = shop.folder / "builds"
    tally.touch()

    def count():
        return tally.stat().st_size

    count.code = f"import torch\nopen({str(tally)!r}, 'a').write('x')"
    return count


def elsewhere(shop, name, *flags, **options):
    run = shop.create("--prefix", shop.folder / name, *flags, **options)
    assert run.code == 0, run.said
    return installed(shop.folder / name)


def locked(shop):
    return next(shop.project.glob("lockfiles/*/extensions.txt")).read_text()


@pytest.mark.parametrize("flags", [(), ("--extension", "kernels")])
def test_an_extension_is_built_last_against_the_installed_torch(shop, builds, flags):
    shop.server.add(sdist("kernels", "1.0", before_build=builds.code, requires=["pillow"]))
    shop.require("kernels")

    built = shop.create(*flags, "--json")

    assert installed(shop.prefix).items() >= {"kernels": "1.0", "pillow": "11.0"}.items()
    assert built.json["plan"]["extensions"] == ["kernels"]
    assert ("import extensions", "kernels") in [
        (c["name"], c["detail"]) for c in built.json["checks"]
    ]
    assert shop.create(*flags, "--json").json["earlier"]


@pytest.mark.parametrize("static_metadata", [False, True])
def test_another_package_may_require_it(shop, builds, static_metadata):
    shop.server.add(sdist("kernels", "1.0", before_build=builds.code, static=static_metadata))
    shop.server.add(sdist("kernels", "2.0"), wheel("model", "1.0", requires=["kernels<2"]))
    shop.require("model")
    assert shop.run("lock").code == 0

    assert elsewhere(shop, "first", "--locked")["kernels"] == "1.0"
    assert shop.create("--prefix", shop.folder / "first", "--json").json["earlier"]


def test_another_packages_limit_on_it_holds(shop, builds):
    shop.server.add(*(sdist("kernels", v, before_build=builds.code) for v in ("1.0", "1.5", "2.0")))
    shop.server.add(wheel("model", "1.0", requires=["kernels<2"]))
    shop.require("kernels", "model")

    assert shop.run("lock", "--extension=kernels").code == 0
    assert "kernels==1.5\n" in locked(shop)
    shop.server.add(sdist("kernels", "1.6", before_build=builds.code))
    shop.require("kernels", "model", "pillow")
    assert shop.run("lock", "--extension=kernels").code == 0
    assert ("kernels==1.5\n" in locked(shop), builds()) == (True, 0)


def test_it_is_compiled_once_for_each_torch_and_gpu(shop, builds):
    shop.server.add(sdist("kernels", "1.0", before_build=builds.code))
    shop.require("kernels")
    elsewhere(shop, "first", "--gpu=t4")
    once = builds()

    assert "kernels" in elsewhere(shop, "second", "--gpu=t4", "--rebuild")
    assert "kernels" in elsewhere(
        shop, "offline", "--lock", shop.folder / "first/.envbuild/lock", "--gpu=t4", "--offline"
    )
    assert builds() == once > 0
    elsewhere(shop, "other GPU", "--gpu=a100")
    assert builds() == 2 * once
    elsewhere(shop, "other torch", "--gpu=t4", "--torch=2.13.0")
    assert builds() == 3 * once


def test_a_folder_is_compiled_again_only_when_something_that_it_reads_changes(shop, builds):
    files = source_tree("kernels", "1.0", before_build=builds.code)
    commit_files(shop.project / "kernels", {**files, "setup.py": "import torch\n'WITH_OPS'"})
    shop.require("./kernels")
    elsewhere(shop, "first")
    once = builds()

    (shop.project / "train.py").write_text("pass")
    shop.project = shutil.copytree(shop.project, shop.folder / "another clone")
    elsewhere(shop, "second")
    assert builds() == once
    (shop.project / "common.h").write_text("// It may include this.")
    elsewhere(shop, "second")
    assert builds() == 2 * once
    elsewhere(shop, "second", env={"WITH_OPS": "1"})
    assert builds() == 3 * once


def test_a_release_is_locked_by_version_and_hash(shop, builds):
    first = sdist("kernels", "1.0", before_build=builds.code)
    shop.server.add(first)
    shop.require("kernels")
    shop.run("lock")
    shop.server.add(sdist("kernels", "2.0", before_build=builds.code))
    shop.require("kernels", "pillow")

    assert shop.run("lock", "--extension=kernels").code == 0
    assert f"kernels==1.0\n    # --hash=sha256:{first.sha256}\n" in locked(shop)

    shop.server.files[f"/files/{first.filename}"] = sdist("kernels", "1.0").data
    swapped = shop.create("--locked", "--extension=kernels")
    assert (swapped.code, builds()) == (4, 0)
    assert f"the lock says {first.sha256}" in swapped.said

    upgrade = shop.run("lock", "--extension=kernels", "--upgrade-package=kernels", "--json")
    assert upgrade.json["locks"][0]["changes"] == [{"name": "kernels", "from": "1.0", "to": "2.0"}]


@pytest.mark.parametrize("ref", ["", "@v1", "@short"])
def test_a_repository_is_locked_at_its_commit(shop, builds, ref):
    repository = shop.folder / "fast-kernels"
    files = source_tree("kernels", "1.0", before_build=builds.code, requires=["pillow"])
    commit = commit_files(repository, {f"python/{name}": text for name, text in files.items()})
    git(repository, "tag", "-am", "The first.", "v1")
    shop.require(f"git+{repository.as_uri()}{ref.replace('short', commit[:8])}#subdirectory=python")
    run = shop.run("lock")
    commit_files(repository, {"python/backend.py": "raise SystemExit('a later commit')"})

    assert f"@{commit}#subdirectory=python\n" in locked(shop), run.said
    assert elsewhere(shop, "first", "--locked").keys() >= {"kernels", "pillow"}
    once = builds()
    shutil.rmtree(repository)
    assert "kernels" in elsewhere(shop, "second", "--locked")
    assert builds() == once


def test_its_build_gets_packages_that_the_environment_does_not(shop, builds):
    shop.server.add(wheel("cython", "3.0", files={"Cython.py": ""}), wheel("declared", "1.0"))
    code = f"{builds.code}\nimport Cython, declared"
    shop.server.add(sdist("kernels", "1.0", before_build=code, build_requires=["declared"]))
    shop.require("kernels")

    packages = elsewhere(shop, "first", "--extension=kernels")

    assert packages.keys() & {"kernels", "cython", "declared"} == {"kernels"}
    manifest = json.loads((shop.folder / "first/.envbuild/lock/manifest.json").read_text())
    assert manifest["build_needs"]["kernels"]["requires"] == ["cython"]


def test_what_its_build_needs_brings_no_other_torch(shop, builds):
    shop.server.add(wheel("helper", "1.0", requires=["torch"]))
    code = "import helper, torch; assert torch.FACTS['torch'].startswith('2.13.0'), torch.FACTS"
    shop.server.add(sdist("kernels", "1.0", before_build=code, build_requires=["helper"]))
    shop.require("kernels")

    assert "kernels" in elsewhere(
        shop, "first", "--extension=kernels", "--gpu=t4", "--torch", "2.13.0"
    )


def test_its_own_dependencies_get_what_their_builds_lack(shop, builds):
    shop.server.add(sdist("old", "1.0", before_build="import numpy"))
    shop.server.add(sdist("kernels", "1.0", before_build=builds.code, requires=["old"]))
    shop.require("kernels")

    assert "old" in elsewhere(shop, "first", "--extension=kernels")


def test_a_header_behind_a_link_counts_as_its_source(shop, builds):
    files = source_tree("kernels", "1.0", before_build=builds.code)
    commit_files(shop.project / "kernels", {**files, "setup.py": "import torch"})
    commit_files(shop.folder / "headers", {"a.h": "1"})
    (shop.project / "kernels/include").symlink_to(shop.folder / "headers")
    shop.require("./kernels")
    elsewhere(shop, "first")
    once = builds()

    (shop.folder / "headers/a.h").write_text("2")
    elsewhere(shop, "second")

    assert builds() == 2 * once


def test_setuptools_leaves_an_earlier_build_folder_alone(shop, builds):
    shop.server.pages["/simple/wheel/"].clear()
    shop.server.add(*map(installed_wheel, ("setuptools", "packaging", "wheel")))
    setup = "import torch, setuptools; setuptools.setup(name='kernels', py_modules=['kernels'])"
    files = {"setup.py": setup, "kernels.py": "", "build/lib/stale.py": ""}
    commit_files(shop.project / "kernels", files)
    shop.require("./kernels")

    assert "kernels" in elsewhere(shop, "first")
    assert not list(shop.folder.glob("first/lib/*/site-packages/stale.py"))


def test_a_failed_compile_shows_its_first_error(shop, builds):
    said = "print('k.cu:3:2: error: #error X')\nraise RuntimeError('Error compiling objects')"
    shop.server.add(sdist("kernels", "1.0", before_build=f"{builds.code}\n{said}"))
    shop.require("kernels")

    run = shop.create(env={"COLUMNS": "80"})

    error = run.stderr[run.stderr.index("error: ") :].splitlines()
    assert (run.code, len(error) < 15) == (4, True)
    assert error[0].startswith("error: kernels 1.0 could not be built")
    assert error[1].strip() == "k.cu:3:2: error: #error X"
    assert error[-1].startswith("log: ")
    assert not shop.prefix.exists()


def test_one_that_no_index_has_is_refused_before_anything_is_installed(shop, builds):
    shop.require("simple-knn")

    run = shop.create()

    assert run.code == 3
    assert "--override 'simple-knn @ git+" in run.said
    assert not shop.prefix.exists()
