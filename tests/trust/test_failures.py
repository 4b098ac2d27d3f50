"""A failure to resolve is put down to its real cause."""

import pytest

from tests.create.test_backends import with_dependencies
from tests.support.server import closed_port_url
from tests.support.torch import installed_wheel
from tests.support.wheels import wheel

pytestmark = pytest.mark.slow


def resolved(run):
    return {pin["name"]: pin["version"] for pin in run.json["resolved"]["project"]}


def test_403_in_a_version_is_no_refusal(shop):
    for version in ("2.30", "2.31.0.20240403", "2.32"):
        shop.server.add(wheel("stubs", version, requires=["net>=2"]))
    shop.server.add(wheel("net", "1.0"), wheel("net", "2.0"))
    shop.require("stubs==2.31.0.20240403", "net<2")

    run = shop.run("plan", "--resolve")

    assert (run.code, "--relax" in run.said) == (3, True)
    assert (
        resolved(shop.run("plan", "--resolve", "--relax", "--torch=2.14.1", "--json"))["net"]
        == "2.0"
    )


def test_a_git_host_that_cannot_be_reached_is_named(shop):
    url = closed_port_url()
    shop.require(f"tool @ git+{url}/tool.git")

    run = shop.run("lock", "--json", env={"GIT_ALLOW_PROTOCOL": "http"})

    assert run.code == 4
    assert f"git could not fetch a repository on {url[7:]}" in run.json["error"]["hint"]
    assert "--index-url" not in run.said


@pytest.mark.parametrize("line", ["private", "pillow==99"])
def test_an_extra_index_that_answers_401_is_named(shop, other, line):
    other.credentials = "me:secret"
    shop.require(f"--extra-index-url {other.simple}", line)

    run = shop.run("lock")

    assert run.code == 4
    assert f"{other.simple}/{line.partition('=')[0]}/ answered 401" in run.said
    assert "credentials" in run.said


def test_pip_gives_the_same_causes(shop, other):
    shop.server.add(*map(installed_wheel, set(with_dependencies("pip-tools"))))
    other.credentials, url = "me:secret", closed_port_url()

    shop.require(f"--extra-index-url {other.simple}", "private")
    run = shop.run("lock", "--installer=pip")
    assert (run.code, "answered 401" in run.said) == (4, True), run.said

    shop.require(f"tool @ git+{url}/tool.git")
    run = shop.run("lock", "--installer=pip", env={"GIT_ALLOW_PROTOCOL": "http"})
    assert (run.code, f"repository on {url[7:]}" in run.said) == (4, True), run.said
    assert 'File "' not in run.said


def test_a_bucket_that_lacks_a_page_does_not_hide_a_bad_pin(shop, other):
    shop.require(f"--extra-index-url {other.simple}", "pillow==99")
    other.intercept = lambda path: 403

    assert shop.run("lock").code == 3


def test_no_release_between_poetrys_alternatives_is_locked(shop):
    shop.server.add(*(wheel("plots", version) for version in ("1.5.1", "1.9", "2.0")))
    shop.server.add(wheel("user", "1.0", requires=["plots<2"]))
    (shop.project / "requirements.txt").unlink()
    text = '[tool.poetry.dependencies]\nuser = "*"\nplots = "~1.5 || ^2"'
    (shop.project / "pyproject.toml").write_text(text)

    assert resolved(shop.run("plan", "--resolve", "--json"))["plots"] == "1.5.1"
    assert shop.run("lock").code == 0
    (shop.project / "pyproject.toml").write_text(text.replace("~1.5", "~1.4"))
    assert "has plots 1.5.1, which pyproject.toml:3 rules out" in shop.create().said


def test_a_lock_from_the_gpu_file_is_checked_against_it_without_a_gpu(shop):
    (shop.project / "requirements.txt").unlink()
    (shop.project / "requirements_cpu.txt").write_text("torch")
    (shop.project / "requirements_gpu.txt").write_text("torchvision")

    assert shop.run("lock", "--gpu=h100").code == 0
    assert shop.run("lock", "--check").code == 0
    (shop.project / "requirements_gpu.txt").write_text("pillow")
    assert shop.run("lock", "--check").code == 1
