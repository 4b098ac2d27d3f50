"""An index that is for some packages serves those, and no others."""

import subprocess
import sys

import pytest

from tests.create.test_backends import with_dependencies
from tests.support.torch import installed, installed_wheel
from tests.support.wheels import wheel

pytestmark = pytest.mark.slow

UV = """
[project]
name = "demo"
dependencies = ["private", "tqdm"]
[tool.uv.sources]
private = {{ index = "ours" }}
[[tool.uv.index]]
name = "ours"
url = "{url}"
explicit = true
"""
POETRY = """
[tool.poetry.dependencies]
private = {{ version = "*", source = "ours" }}
tqdm = "*"
[[tool.poetry.source]]
name = "ours"
url = "{url}"
priority = "explicit"
"""
OURS = wheel("private", "1.0", requires=["helper"], files={"private/ours.py": ""})


@pytest.fixture
def declare(shop, other):
    """Both indexes have every package, and the wrong one of each is the newer."""
    (shop.project / "requirements.txt").unlink()
    shop.server.add(wheel("private", "1.0"), wheel("private", "99.0"))
    shop.server.add(wheel("tqdm", "4.0"), wheel("helper", "1.0"))
    other.add(OURS, wheel("tqdm", "99.0"), wheel("helper", "99.0"))

    def declare(text, url=other.simple):
        (shop.project / "pyproject.toml").write_text(text.format(url=url))

    return declare


def locked(shop, *flags):
    run = shop.run("plan", "--resolve", "--json", *flags)
    assert run.code == 0, run.said
    return {pin["name"]: pin["version"] for pin in run.json["resolved"]["project"]}


def assert_right_packages(prefix):
    found = installed(prefix)
    assert (found["private"], found["tqdm"], found["helper"]) == ("1.0", "4.0", "1.0")
    assert list(prefix.glob("lib/*/site-packages/private/ours.py"))


@pytest.mark.parametrize("text", [UV, POETRY], ids=["uv", "poetry"])
def test_each_package_comes_from_its_own_index(shop, other, declare, text):
    other.credentials = "me:pa55word"
    declare(text, other.simple.replace("://", "://me:pa55word@"))

    assert shop.run("lock").code == 0
    run = shop.create("--locked")

    assert run.code == 0, run.said
    assert_right_packages(shop.prefix)
    assert not [path for path in other.requests if "private" not in path]
    assert not [path for path in shop.server.requests if "private" in path]
    stored = [*shop.project.glob("lockfiles/*/*"), shop.prefix / ".envbuild/record.json"]
    assert "pa55word" not in run.said + "".join(path.read_text() for path in stored)
    assert "Nothing has changed" in shop.create("--locked").said


@pytest.mark.parametrize("tool", ["pip", "uv"])
def test_plain_tools_install_the_lock(shop, declare, tool, tmp_path):
    declare(UV)
    assert shop.run("lock", "--torch-index=pypi").code == 0
    (folder,) = shop.project.glob("lockfiles/*")
    target = tmp_path / "plain/lib/python3/site-packages"

    program = ["pip"] if tool == "pip" else ["uv", "pip"]
    command = [sys.executable, "-m", *program, "install", "--require-hashes", "--no-cache-dir"]
    options = ["-i", shop.server.simple, "--target", target, "-r", "torch.txt", "-r", "project.txt"]
    subprocess.run([*command, *options], cwd=folder, check=True, capture_output=True)

    assert_right_packages(tmp_path / "plain")


def test_pip_resolves_and_installs_the_same(shop, declare):
    shop.server.add(*map(installed_wheel, set(with_dependencies("pip-tools"))))
    declare(POETRY)

    run = shop.create("--installer=pip")

    assert run.code == 0, run.said
    assert_right_packages(shop.prefix)


def test_an_older_release_is_taken_if_the_newest_does_not_fit(shop, other, declare):
    other.add(wheel("private", "2.0", requires=["helper>=5"]))
    other.add(wheel("private", "3.0", requires_python="<3"), wheel("private", "4.0a1"))
    other.add(wheel("private", "5.0", tag="py3-none-win_amd64"))
    other.add(wheel("private", "6.0"), yanked=True)
    declare(UV)

    assert locked(shop)["private"] == "1.0"


def test_what_its_index_lacks_is_not_taken_from_another(shop, other, declare):
    declare(UV.replace('["private"', '["private>=2"'))

    run = shop.run("lock")

    assert run.code == 3
    assert f"private>=2 must come from {other.simple}" in run.said


def test_a_pin_stays_until_it_is_upgraded(shop, other, declare):
    declare(UV)
    shop.run("lock")
    other.add(wheel("private", "1.1"))

    assert "(unchanged)" in shop.run("lock").said
    assert "private 1.0 -> 1.1" in shop.run("lock", "-P", "private").said
    declare(UV.replace("private = ", "tqdm = "))
    assert shop.run("lock", "--check").code == 1


def test_a_source_holds_only_under_its_marker(shop, declare):
    declare(UV.replace('"ours" }}', '"ours", marker = "os_name == \'nt\'" }}'))

    assert locked(shop)["private"] == "99.0"


def test_a_supplemental_source_gives_only_what_the_main_index_lacks(shop, other, declare):
    other.add(wheel("inhouse", "1.0", requires=["inhouse-core", "helper"]))
    other.add(wheel("inhouse-core", "2.0"))
    entry = 'private = {{ version = "*", source = "ours" }}'
    declare(POETRY.replace("explicit", "supplemental").replace(entry, 'inhouse = "*"'))

    found = locked(shop)

    assert [found[name] for name in ("inhouse", "inhouse-core", "tqdm", "helper")] == [
        *("1.0", "2.0", "4.0", "1.0")
    ]


def test_an_explicit_folder_is_locked_relative_to_the_project(shop, declare):
    (shop.project / "wheels").mkdir()
    for made in (OURS, wheel("tqdm", "99.0")):
        (shop.project / "wheels" / made.filename).write_bytes(made.data)
    declare(UV + 'format = "flat"', "wheels")

    assert shop.run("lock").code == 0
    assert shop.create("--locked").code == 0

    assert_right_packages(shop.prefix)
    assert (
        f"./wheels/{OURS.filename}"
        in next(shop.project.glob("lockfiles/*/project.txt")).read_text()
    )


def test_an_extension_comes_from_its_index_too(shop, other, declare):
    declare(UV)

    assert shop.run("lock", "--extension=private").code == 0

    text = next(shop.project.glob("lockfiles/*/project.txt")).read_text()
    assert OURS.sha256 in text
    assert f"private @ {other.url}/files/{OURS.filename}" in text
